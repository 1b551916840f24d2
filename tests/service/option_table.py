"""Writes the tables of docs/options.md from the model. `make tables` runs it."""

import itertools
import json
from pathlib import Path

from hlo2trt import Options
from hlo2trt_service.cli.options import flags_of
from hlo2trt_service.options.arguments import ARGUMENTS

MANUAL = Path(__file__).parents[2] / "docs" / "options.md"
_START = "<!-- `make tables` writes the rest of this page. -->\n"


def _row(argument):
    field = Options.model_fields.get(argument.name)
    name, default = (f"`{argument.name}`", f"`{json.dumps(field.default)}`") if field else ("", "")
    flags = ", ".join(f"`{flag}`" for both in flags_of(argument) for flag in both.split("/"))
    is_unset = not field or field.default in (None, [], {})
    return f"| {name} | {flags} | {'' if is_unset else default} | {argument.help} |"


def manual():
    lines = []
    for section, arguments in itertools.groupby(ARGUMENTS.values(), lambda each: each.section):
        lines += ["", f"### {section}", "", "| Option | Flag | Default | Meaning |"]
        lines += ["|---|---|---|---|", *map(_row, arguments)]
    return MANUAL.read_text().partition(_START)[0] + _START + "\n".join(lines) + "\n"


if __name__ == "__main__":
    MANUAL.write_text(manual())
