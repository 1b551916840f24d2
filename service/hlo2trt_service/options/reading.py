"""Makes options of a JSON document and the flags, or query parameters, that override it."""

from typing import Any

from pydantic import ValidationError

from hlo2trt.errors import InvalidOptionsError, from_validation
from hlo2trt.options import Options
from hlo2trt_service.options import shapes
from hlo2trt_service.options.arguments import ARGUMENTS


def read_options(
    document: dict[str, Any],
    *,
    min_shapes: str | None = None,
    opt_shapes: str | None = None,
    max_shapes: str | None = None,
    fp16: bool | None = None,
    bf16: bool | None = None,
    **flags: Any,
) -> Options:
    """The options in `document`, overridden by each flag that was given."""
    flags = {
        name: ARGUMENTS[name].spelling.read(given)
        for name, given in flags.items()
        if given is not None and given != []
    }
    flags |= _half(fp16, bf16, flags)
    if min_shapes or opt_shapes or max_shapes:
        if "profiles" in flags:
            raise InvalidOptionsError("Give profile or the min, opt and max shapes, not both.")
        flags["profiles"] = [shapes.trtexec_profile(min_shapes, opt_shapes, max_shapes)]
    try:
        return Options.model_validate(_overridden(document, flags))
    except ValidationError as error:
        raise from_validation(InvalidOptionsError, error.errors()) from None


def _overridden(before: Any, given: Any) -> Any:
    """A mapping keeps the keys that are not given. What should be one is left, to be refused."""
    if before is None or not isinstance(given, dict):
        return given
    if not isinstance(before, dict):
        return before
    return before | {key: _overridden(before.get(key), x) for key, x in given.items()}


def _half(fp16: bool | None, bf16: bool | None, flags: dict[str, Any]) -> dict[str, str]:
    """trtexec's switches, each of which stands for two options."""
    if fp16 and bf16:
        raise InvalidOptionsError("Give fp16 or bf16, not both.")
    if not (fp16 or bf16):
        return {}
    meant = {"precision": "fp16" if fp16 else "bf16", "activations": "half"}
    for name, value in meant.items():
        if flags.get(name, value) != value:
            raise InvalidOptionsError(
                f"{meant['precision']} sets {name} to {value}, but {name} is given as "
                f"{flags[name]}. Leave one of them out."
            )
    return meant
