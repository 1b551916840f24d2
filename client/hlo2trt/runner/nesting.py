"""Arrays by position, by name, or in the nested structure that was exported."""

from collections.abc import Mapping, Sequence
from typing import Any

from hlo2trt.errors import InvalidInputError
from hlo2trt.manifest import TensorSpec

Path = Sequence[str | int]


def by_name(
    specs: Sequence[TensorSpec], arrays: Sequence[object], named: Mapping[str, object]
) -> dict[str, object]:
    """What a call gives for each input. One argument may hold several, as the exporter's did."""
    groups: dict[str, list[TensorSpec]] = {}
    for spec in specs:
        groups.setdefault(str(spec.path[0]) if spec.path else spec.name, []).append(spec)
    names, found = [spec.name for spec in specs], list[tuple[str, object]]()
    waiting = iter(specs)
    for given in arrays:
        taken = {name for name, _ in found}
        if first := next((spec for spec in waiting if spec.name not in taken), None):
            group = next(group for group in groups.values() if first in group)
            found += _leaves(group, given) if _is_nested(first, given) else [(first.name, given)]
        else:
            found.append(("", given))
    for name, given in named.items():
        found += (
            _leaves(groups[name], given)
            if name in groups and name not in names
            else [(name, given)]
        )
    if sorted(name for name, _ in found) != sorted(names):
        listed = ", ".join(names if len(names) < 20 else groups)
        keywords = f" and {', '.join(named)} by name" if named else ""
        raise InvalidInputError(
            f"The model takes {len(names)} inputs ({listed}), "
            f"but got {len(arrays)} by position{keywords}."
        )
    return dict(found)


def _is_nested(spec: TensorSpec, given: object) -> bool:
    is_array = hasattr(given, "__dlpack__") or hasattr(given, "__array__")
    return len(spec.path or ()) > 1 and not is_array and not isinstance(given, int | float)


def _leaves(specs: Sequence[TensorSpec], tree: object) -> list[tuple[str, object]]:
    return [(spec.name, leaf(tree, spec.path or [spec.name], 1)) for spec in specs]


def leaf(tree: Any, path: Path, start: int = 0) -> object:
    """What lies at the path, of which `tree` is the first `start` steps."""
    for step in path[start:]:
        try:
            is_field = isinstance(step, str) and not isinstance(tree, Mapping)
            tree = getattr(tree, str(step)) if is_field else tree[step]
        except (LookupError, AttributeError, TypeError):
            raise InvalidInputError(f"The arrays lack {'.'.join(map(str, path))}.") from None
    return tree


def nested(leaves: Sequence[tuple[Path, Any]]) -> Any:
    """Tuples and dicts of the leaves. A part with nothing but None in it is None."""
    if all(value is None for _, value in leaves):
        return None
    branches: dict[Any, list[tuple[Path, Any]]] = {}
    for path, value in leaves:
        if not path:
            return value
        branches.setdefault(path[0], []).append((path[1:], value))
    if all(isinstance(step, int) for step in branches) and max(branches) < 2 * len(branches) + 8:
        return tuple(nested(branches.get(index, ())) for index in range(max(branches) + 1))
    return {step: nested(inner) for step, inner in branches.items()}


class Outputs(dict[str, Any]):
    """A call's results by name and in order, less those that went into the state."""

    def __init__(
        self, specs: Sequence[TensorSpec], arrays: Mapping[str, Any], simulated: bool
    ) -> None:
        super().__init__(arrays)
        self._specs, self.simulated = specs, simulated

    @property
    def nested(self) -> Any:
        """As the exported function returned them, with None in the state's place."""
        if not all(spec.path for spec in self._specs):
            return tuple(self.values())
        results = [spec for spec in self._specs if spec.path]
        return nested([((spec.path or [])[1:], self.get(spec.name)) for spec in results])
