"""The flags and query parameters that set options: one for each, and trtexec's shorthands."""

from dataclasses import dataclass
from typing import Any, get_args

from pydantic.fields import FieldInfo

from hlo2trt.options import Options, Section
from hlo2trt_service.options.spellings import Spelling, spelling_of


@dataclass(frozen=True)
class Argument:
    name: str
    """Its keyword in `read_options`."""
    parameter: str
    """Its name in a query, and with dashes its flag."""
    section: Section
    spelling: Spelling
    help: str


def _of_option(name: str, field: FieldInfo) -> Argument:
    shown: Any = field.json_schema_extra
    assert shown, f"Declare the option {name} with `_option`."
    spelling = spelling_of(field.annotation)
    notes = [spelling.form] if spelling.form else []
    if not notes and field.examples and spelling.repeats:
        notes.append(f"For example {' or '.join(map(str, field.examples[0]))}.")
    notes += ["Repeatable."] * spelling.repeats + ["On by default."] * (field.default is True)
    help = " ".join([field.description or "", *notes])
    return Argument(name, shown.get("x-flag", name), shown["x-section"], spelling, help)


def _shorthand(name: str, section: Section, type: type, help: str) -> Argument:
    return Argument(name, name, section, Spelling(type), help)


_SHORTHANDS = [
    _shorthand("fp16", "Numerics", bool, "Sets `precision` to fp16 and `activations` to half."),
    _shorthand("bf16", "Numerics", bool, "Sets `precision` to bf16 and `activations` to half."),
    _shorthand("min_shapes", "Shapes", str, "One profile, as in trtexec: in0:1x3x224x224,in1:1x8."),
    _shorthand("opt_shapes", "Shapes", str, "That profile's shapes to tune for."),
    _shorthand("max_shapes", "Shapes", str, "That profile's largest shapes."),
]

ARGUMENTS = {
    argument.name: argument
    for argument in sorted(
        [*_SHORTHANDS, *(_of_option(*pair) for pair in Options.model_fields.items())],
        key=lambda argument: get_args(Section).index(argument.section),
    )
}
