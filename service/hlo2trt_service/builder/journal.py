"""Gathers what a child says into a timeline of stages and a log that is fit to show a caller."""

import re
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import hlo2trt
import hlo2trt_conversions
import hlo2trt_plan
import hlo2trt_service
from hlo2trt.builds import Stage
from hlo2trt.errors import Problem
from hlo2trt.terminal import visible

MAX_LOG_CHARACTERS = 2**22

_PACKAGES = hlo2trt, hlo2trt_plan, hlo2trt_conversions, hlo2trt_service
_INSTALLED_IN = {Path(sys.prefix), Path(sys.base_prefix)} | {
    Path(package.__path__[0]).parent for package in _PACKAGES
}


class Journal:
    def __init__(self, *private: Path) -> None:
        """No path under a `private` folder, or under the installation, is shown."""
        self.stages: list[Stage] = []
        self._lines: list[str] = []
        self._room = MAX_LOG_CHARACTERS
        self._stages_changed = False
        roots = (re.escape(str(root)) for root in (*private, *_INSTALLED_IN) if root != root.parent)
        self._paths = re.compile(rf"(?<![\w.])(?:{'|'.join(roots)})(?:/[\w.-]+)*/")

    @property
    def has_news(self) -> bool:
        return bool(self._lines) or self._stages_changed

    def start(self, name: str, at: float | None = None) -> None:
        at = at or time.time()
        if not (self.stages and self.stages[-1].name == name):
            self.end(at)
            self.stages.append(Stage(name=name, started_at=datetime.fromtimestamp(at, UTC)))
            self._stages_changed = True

    def advance(self, done: int, total: int) -> None:
        self.stages[-1].done, self.stages[-1].total = done, total
        self._stages_changed = True

    def end(self, at: float | None = None) -> None:
        if self.stages and (last := self.stages[-1]).seconds is None:
            last.seconds = round(max((at or time.time()) - last.started_at.timestamp(), 0), 6)

    def write(self, lines: list[str]) -> None:
        for line in lines:
            if self._room > 0:
                self._room -= len(line) + 1
                self._lines.append(self._clean(line) if self._room > 0 else "The log is cut here.")

    def take_log(self) -> str:
        lines, self._lines, self._stages_changed = self._lines, [], False
        return "".join(f"{line}\n" for line in lines)

    def conclude(self, problem: Problem) -> Problem:
        """Ends the log with the problem, and returns it fit to show."""
        causes = [c.model_copy(update={"message": self._clean(c.message)}) for c in problem.causes]
        detail = self._clean(problem.detail)
        self._lines.append(detail)
        return problem.model_copy(update={"detail": detail, "causes": causes})

    def _clean(self, text: str) -> str:
        return visible(self._paths.sub("", text).replace("\0", ""))
