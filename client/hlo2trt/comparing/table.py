"""The result of a comparison: one table, which the command and the dashboard both show."""

from typing import Literal

from pydantic import BaseModel

Section = Literal[
    "model", "build", "options", "quantization", "size", "signature", "kernels", "accuracy"
]
Unit = Literal["text", "digest", "count", "bytes", "flops", "seconds", "error", "cosine", "share"]
Value = int | float | str | None
"""An infinite error is the string `Infinity`."""


class Cell(BaseModel):
    """With neither field, that side is known to have no such thing."""

    value: Value = None
    missing: str | None = None
    """Why the value is unknown, as `not recorded`."""


class Row(BaseModel):
    section: Section
    entry: str | None = None
    """Set in the sections that go entry by entry, if there are several."""
    output: str | None = None
    """Whose accuracy it is."""
    name: str
    unit: Unit
    a: Cell
    b: Cell
    differs: bool | None
    """None if the two cannot be compared."""
    ratio: float | None = None
    """B over A."""


class Side(BaseModel):
    name: str
    build: str | None = None
    """Its id, if it is a build."""
    gpu: str | None = None
    """The name of the one that its time is estimated on."""


class Diff(BaseModel):
    a: Side
    b: Side
    rows: list[Row]
    notes: list[str]
    """What could not be compared and why, and what the figures leave out."""
