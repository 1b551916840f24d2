"""The query parameters of the routes that take a module."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from hlo2trt.errors import InvalidOptionsError
from hlo2trt.options import Options
from hlo2trt_service.options.arguments import ARGUMENTS, Argument
from hlo2trt_service.options.reading import read_options
from hlo2trt_service.options.texts import read_json


class _General(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str | None = Field(None, description="The file name shown in lists and errors.")
    label: list[str] = Field([], description="`key=value`; repeatable.")
    options: str | None = Field(None, description="Any options, as a JSON object.")

    def override(self, body: dict[str, Any]) -> Options:
        """The body's options, with those of the query in their place."""
        document = body | read_json(self.options, InvalidOptionsError, "The options")
        given = {name: getattr(self, each.parameter) for name, each in ARGUMENTS.items()}
        return read_options(document, **given)


def _field(argument: Argument) -> Any:
    kind = argument.spelling.type
    if argument.spelling.repeats:
        return kind, Field([], description=argument.help)
    return kind | None, Field(None, description=argument.help)


if TYPE_CHECKING:  # mypy cannot subclass what is made at run time
    Parameters = _General
else:
    _FIELDS = {argument.parameter: _field(argument) for argument in ARGUMENTS.values()}
    Parameters = create_model("Parameters", __base__=_General, **_FIELDS)
