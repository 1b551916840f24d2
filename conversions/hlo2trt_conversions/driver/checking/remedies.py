"""What to set when f16 overflows. A setting is offered once the samples have passed with it."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

from hlo2trt.options import Options

Change = dict[str, Any]
"""Options, with their new values."""
Trial = Callable[[Change], bool]
"""Whether one sample passes with them."""
Search = Callable[[Change], list[str]]
"""What `keep_fp32` must then still name, for one sample."""

IN_THE_MODULE = (
    "The module itself asks for that type there, and no option widens it. Export the model in "
    "bf16 or f32, or scale those values down."
)
_MOST_ROUNDS, _MOST_KEPT = 3, 12


class Remedies:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._trials: list[Trial] = []
        self._kept = [*options.keep_fp32]
        self._failed: list[Change] = []
        self.found: list[Change] = []
        """Those that every sample so far has passed with, the smallest change first."""

    def add(self, trial: Trial, search: Search) -> None:
        """Takes in a sample that has failed."""
        self._trials.append(trial)
        self.found = [change for change in self.found if trial(change)]
        if not any("keep_fp32" in change for change in self.found):
            self.found[:0] = self._keeping(search)
        if self._options.precision != "fp16":
            return
        self._try({"precision": "bf16"})
        is_half = self._options.activations == "half"
        if not self.found and is_half:
            self._try({"activations": "fp32"})
        if not self.found:
            self._try({"precision": "fp32"} | ({"activations": "fp32"} if is_half else {}))

    def _keeping(self, search: Search) -> list[Change]:
        """One overflow may hide another."""
        for _ in range(_MOST_ROUNDS):
            more = [x for x in search({"keep_fp32": self._kept}) if x not in self._kept]
            self._kept = [*self._kept, *more]
            if not more or len(self._kept) > len(self._options.keep_fp32) + _MOST_KEPT:
                break
            if self._passes(change := {"keep_fp32": self._kept}):
                return [change]
        return []

    def _try(self, change: Change) -> None:
        if change not in (*self.found, *self._failed):
            (self.found if self._passes(change) else self._failed).append(change)

    def _passes(self, change: Change) -> bool:
        return all(trial(change) for trial in reversed(self._trials))


def untried(options: Options, places: Sequence[str]) -> list[Change]:
    """The likely ones, where trying them is not worth its time or cannot be done."""
    kept = [{"keep_fp32": [*dict.fromkeys([*options.keep_fp32, *places])]}]
    return [*(kept if 0 < len(places) <= _MOST_KEPT else []), {"precision": "bf16"}]


def in_words(changes: Sequence[Change], options: Options) -> str:
    """To follow "set"."""
    return ", or else ".join(
        " and ".join(f"{name} to {_spelled(value)}" for name, value in change.items())
        + f" ({_flags(change, options)})"
        for change in changes
    )


def _spelled(value: str | list[str]) -> str:
    """As it is typed into the dashboard."""
    return value if isinstance(value, str) else ", ".join(value)


def _flags(change: Change, options: Options) -> str:
    """`--fp16` stands for two options, and may not be given beside another value of either."""
    if "keep_fp32" in change:
        return shlex.join(word for entry in change["keep_fp32"] for word in ("--keep-fp32", entry))
    precision = change.get("precision", options.precision)
    if options.activations != "half":
        return f"--precision {precision}"
    flag = f"--precision {precision}" if "activations" in change else f"--{precision}"
    return f"{flag} in place of --fp16"
