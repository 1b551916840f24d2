"""Finds the source line in an MLIR location."""

import re
from collections.abc import Container
from typing import Any

from jaxlib.mlir import ir

from hlo2trt_plan.graph.origin import Origin, Place, Whose

_DEEPEST = 100
_OF_JAX = re.compile(
    r"(site|dist)-packages/jax(lib|_plugins)?/|(^|/)jax/(_src|experimental)/"
    r"|/lib/python3\.\d+t?/(?!(site|dist)-packages/)|^<frozen "
)
"""With Python's own library, by way of which JAX calls its functions."""
_ALIAS = re.compile(r"(#[\w$.]+) = loc\((.*)")
_ENDING = re.compile(r' loc\((#[\w$.]+|unknown|"[^"\\\n]*")\)(?=[ \t\r]*\n)')
_OP = re.compile(r"[ \t]*(%[^=(\n]*= |\})")


class Locations:
    def __init__(self, name: str, paths: Container[str]) -> None:
        """`name` stands for the module, which its locations call by one of `paths`."""
        self._name, self._paths = name, paths
        self._known: dict[Any, Origin] = {}

    def origin(self, location: Any, depth: int = 0) -> Origin:
        if (key := location.attr) not in self._known:
            self._known[key] = self._found(location, depth + 1)
        return self._known[key]

    def _found(self, location: Any, depth: int) -> Origin:
        while isinstance(location, ir.NameLoc):
            location = location.child_loc
        if isinstance(location, ir.FileLineColLoc):
            return self._at(location.filename, location.start_line, location.start_col)
        if isinstance(location, ir.CallSiteLoc) and depth < _DEEPEST:
            return self.origin(location.callee, depth).inside(self.origin(location.caller, depth))
        if isinstance(location, ir.FusedLoc) and location.locations and depth < _DEEPEST:
            fused = [self.origin(x, depth) for x in location.locations]
            return min(fused, key=lambda x: x.whose)._replace(stated=fused[0].stated)
        return Origin(file=self._name)

    def _at(self, file: str, line: int, column: int) -> Origin:
        whose = Whose.JAX if _OF_JAX.search(file.replace("\\", "/")) else Whose.PROGRAM
        if file in self._paths:
            file, whose = self._name, Whose.MODULE
        place = Place(file, line or None, column or None)
        return Origin(None, *place, whose if line else Whose.NOBODY, stated=place)


def without_empty(text: str) -> str:
    """Drops each op's location that has no line, so that the parser gives it its own."""
    placed: dict[str, bool] = {}
    for alias, location in _ALIAS.findall(text):
        inner = re.findall(r"#[\w$.]+", location)
        placed[alias] = bool(re.search(r'"\s*:\s*[1-9]', location)) or any(map(placed.get, inner))

    def kept(ending: re.Match[str]) -> str:
        is_op = _OP.match(text, text.rfind("\n", 0, ending.start()) + 1)
        return "" if is_op and not placed.get(ending[1], ending[1].startswith("#")) else ending[0]

    return _ENDING.sub(kept, text)
