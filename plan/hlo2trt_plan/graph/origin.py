"""Where an op came from: the op that the module has, and the source lines that led to it."""

from __future__ import annotations

import re
from enum import IntEnum
from typing import NamedTuple

from hlo2trt.errors import Cause

_MOST_CALLERS = 32
_INSTALLED = re.compile(r"(^|[/\\])(site|dist)-packages[/\\]")


class Whose(IntEnum):
    """Whose line a place is. The earlier, the more it tells the user."""

    PROGRAM = 0
    MODULE = 1
    JAX = 2
    NOBODY = 3


class Place(NamedTuple):
    file: str | None
    line: int | None
    column: int | None

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part)


class Origin(NamedTuple):
    """The op of the user's module that something came from."""

    op: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None
    whose: Whose = Whose.NOBODY
    callers: tuple[Place, ...] = ()
    """Innermost first."""
    target: str | None = None
    """Of the custom call or composite that it is, or is part of."""
    stated: Place | None = None
    """The first place in the op's own location, even where a more telling one is shown."""

    @property
    def place(self) -> Place:
        return Place(self.file, self.line, self.column)

    @property
    def title(self) -> str:
        """The op, as the subject of a sentence."""
        if not self.target:
            return self.op or "A result"
        is_call = self.op in ("stablehlo.custom_call", "stablehlo.composite")
        return f"{self.op} {'' if is_call else 'of '}@{self.target}"

    @property
    def own(self) -> Origin:
        """At the innermost line that the user can edit, if it stands in an installed package."""
        places = self.place, *self.callers
        at = next((k for k, x in enumerate(places) if not _INSTALLED.search(x.file or "")), 0)
        return self._replace(**places[at]._asdict(), callers=places[at + 1 :])

    def inside(self, caller: Origin) -> Origin:
        """As it is when `caller` calls or holds it. JAX gives its own functions' ops no lines."""
        target = self.target or caller.target
        if caller.whose < self.whose:
            return caller._replace(op=self.op, target=target, stated=self.stated)
        callers = self.callers
        if caller.whose == self.whose:
            places = dict.fromkeys((self.place, *callers, caller.place, *caller.callers))
            callers = (*places,)[1 : _MOST_CALLERS + 1]
        return self._replace(callers=callers, target=target)

    def cause(self, message: str) -> Cause:
        return Cause(message=message, op=self.op, **self.place._asdict())
