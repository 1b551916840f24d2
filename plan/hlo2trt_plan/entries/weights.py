"""Binds arguments to the arrays of weight files, which makes them constants."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from hlo2trt.errors import InvalidWeightsError
from hlo2trt.weights.files import dotted, fitted, path_of
from hlo2trt_plan.graph.module import Module
from hlo2trt_plan.graph.types import F8, F32, HALVES, I8, Array

_LARGEST_TABLE_OF_SIZES = 4096


def bind_weights(modules: Sequence[Module], weights: Mapping[str, Array]) -> list[str]:
    """A key is `arg<position>`, the argument's name in the module, or the end of that name.

    So `dense.kernel` and `dense/kernel` both find JAX's `params['dense']['kernel']`.
    Gives warnings.
    """
    binders = [*map(_Binder, modules)]
    for key, array in weights.items():
        if not [binder for binder in binders if binder.bind(key, array)]:
            raise binders[0].fault(key, "no argument")
    for binder in binders:
        binder.finish()
    types = {(key, x.bound[at].dtype) for x in modules for at, key in x.keys.items()}
    if mixed := [key for key, count in Counter(key for key, _ in types).items() if count > 1]:
        raise InvalidWeightsError(
            f"The entries take the weight {mixed[0][:200]} in different types."
        )
    bound = defaultdict[str, dict[str, bool]](dict)
    for module in modules:
        for at, key in module.keys.items():
            name = module.argument_name(at)
            bound[key][name] = len(path_of(name)) > 1
    return [
        f"The weight {key} is bound to {' and to '.join(names)}, so neither is an input."
        for key, names in bound.items()
        if len(names) > 1 and not all(names.values())
    ]


def can_stay_outside(array: Array) -> bool:
    """Whether an engine takes it as an input in its own type, and no shape may come from it."""
    is_quantized = array.dtype in (I8, F8) and array.size > _LARGEST_TABLE_OF_SIZES
    return bool(array.size and (array.dtype in (F32, *HALVES) or is_quantized))


class _Binder:
    def __init__(self, module: Module) -> None:
        self._module, self._roots = module, set[str]()
        self._paths = {
            at: dotted(module.annotations[at].name or "").split(".") for at in module.inputs
        }
        self._spellings: dict[str, list[int]] = {}
        for position, steps in self._paths.items():
            for spelling in {f"arg{position}", *(".".join(steps[at:]) for at in range(len(steps)))}:
                self._spellings.setdefault(spelling, []).append(position)

    def bind(self, key: str, array: Array) -> bool:
        module, found = self._module, self._spellings.get(key, [])
        found = [at for at in found if len(self._paths[at]) <= key.count(".") + 2] or found
        found = [at for at in found if not module.annotations[at].is_unused] or found
        found = [at for at in found if not module.annotations[at].is_donated] or found
        if not found:
            return False
        if len(found) > 1 or found[0] in module.bound:
            raise self.fault(key, "more than one argument, or one twice")
        (position,) = found
        type, name = module.main.arguments[position].type, module.argument_name(position)
        shape = [size for size in type.shape if isinstance(size, int)]
        array = fitted(key, array, name, type.dtype.name, shape)
        if (held := module.annotations[position].of_global) and held.is_mutable:
            held.value, held.key = array, key
            return True
        module.bound[position] = array
        module.keys[position] = key
        if len(self._paths[position]) > 1 and key != f"arg{position}":
            self._roots.add(self._paths[position][0])
        return True

    def finish(self) -> None:
        module, missing = self._module, []
        for at in (at for at in self._paths if at not in module.bound):
            said, (root, *rest) = module.annotations[at], self._paths[at]
            if said.of_global and said.of_global.is_mutable:
                missing += [at] * (said.of_global.is_external and said.of_global.value is None)
            elif said.of_global and said.of_global.value is not None:
                module.bound[at] = said.of_global.value
            elif said.of_global or (rest and root in self._roots - {"args"} and not said.is_unused):
                missing.append(at)
        if missing:
            raise InvalidWeightsError(
                f"The weights lack {module.argument_name(missing[0])}"
                + (f" and {len(missing) - 1} more." if missing[1:] else ".")
            )

    def fault(self, key: str, named: str) -> InvalidWeightsError:
        names = ", ".join(map(self._module.argument_name, self._module.inputs[:8]))
        return InvalidWeightsError(
            f"The weight {key[:200]} names {named}. The arguments are {names}, ..."
        )
