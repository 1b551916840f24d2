"""The command `builds`."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated, cast, get_args

import typer
from pydantic import BaseModel

from hlo2trt import terminal
from hlo2trt.builds import Build, Status
from hlo2trt.client import Client
from hlo2trt.commands import flags
from hlo2trt.commands.exits import problem_as_json
from hlo2trt.errors import InvalidRequestError
from hlo2trt_service.options.texts import read_labels

_STATUSES = get_args(Status)


class Listed(BaseModel):
    builds: list[Build]
    total: int


def builds(
    search: Annotated[str, typer.Argument(help="Words in the name, id or labels.")] = "",
    statuses: Annotated[
        list[str] | None,
        typer.Option("--status", metavar="STATUS", help=f"{', '.join(_STATUSES)}; repeatable."),
    ] = None,
    labels: Annotated[
        list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="Repeatable.")
    ] = None,
    evicted: Annotated[
        bool | None, typer.Option(help="Only those whose files were removed, or only the rest.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to show.")] = 25,
    server: flags.Server = None,
    as_json: flags.AsJson = False,
) -> None:
    """List a service's builds, newest first."""
    with problem_as_json(as_json), Client(server, retry_seconds=flags.RETRY_SECONDS) as client:
        status, pairs = [*map(_status, statuses or ())], read_labels(labels or ())
        found = client.builds(status=status, labels=pairs, search=search, evicted=evicted)
        shown = [*islice(found, limit)]
        total = client.count_builds(status=status, labels=pairs, search=search, evicted=evicted)
    listed = Listed(builds=shown, total=total)
    print(terminal.as_json(listed) if as_json else as_text(listed))


def as_text(listed: Listed) -> str:
    if not listed.builds:
        return "No build matches."
    more = " --limit shows more." * (listed.total > len(listed.builds))
    rows = [["Build", "Submitted", "Status", "Module"], *map(_cells, listed.builds)]
    return "\n".join([*_aligned(rows), f"{len(listed.builds):,} of {listed.total:,}.{more}"])


def _status(word: str) -> Status:
    if word.lower() not in _STATUSES:
        raise InvalidRequestError(f"{word!r} is no status. They are {', '.join(_STATUSES)}.")
    return cast(Status, word.lower())


def _cells(build: Build) -> list[str]:
    state: list[str] = [build.status]
    if build.evicted:
        state.append("evicted")
    if any(report.verdict == "failed" for report in build.reports):
        state.append("verification failed")
    elif build.failed_elsewhere:
        state.append("same bundle failed verification")
    names = " ".join([build.name, *map("=".join, build.labels.items())])
    submitted = f"{build.created_at.astimezone():%Y-%m-%d %H:%M}"
    return [build.id, submitted, ", ".join(state), terminal.visible(names, "")]


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
