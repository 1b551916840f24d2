"""What a manifest records of its build, so that two bundles can be compared."""

import math
from typing import Annotated, Literal

from pydantic import BaseModel, Field, PlainSerializer, WithJsonSchema

Figure = Annotated[
    float,
    PlainSerializer(
        lambda x: x if math.isfinite(x) else "Infinity",
        return_type=float | Literal["Infinity"],
        when_used="json",
    ),
    WithJsonSchema({"anyOf": [{"type": "number"}, {"type": "string", "const": "Infinity"}]}),
]
"""JSON has no infinite number."""
Count = Annotated[int, Field(ge=0, lt=2**512)]
"""Bounds of any size multiply, but a float must hold it."""


class Digests(BaseModel):
    """SHA-256 of what was read, whatever its wire form, source locations and options."""

    module: str
    """Of the ops, edges and attributes, without the weights' values."""
    weights: str | None
    """Of the weights in the modules and in the weight files. None if there are none."""
    constants: str | None
    """Of those in the modules alone, which a swap keeps."""
    scales: str | None = None
    """Of what calibration found, if activations are quantized."""


class Work(BaseModel):
    """The sum of some kernels that, on each known GPU, are all limited by the same rate."""

    operand_type: str | None
    bytes: Count
    flops: Count


class KernelFigures(BaseModel):
    """An entry's kernels, in a few numbers however many there are."""

    kernels: Count
    unsized_kernels: Count
    fused_attentions: Count
    f32_products: Count
    work: list[Work]
    sizes: dict[str, int]
    tf32: bool
    compute_capabilities: list[int]


class Accuracy(BaseModel):
    """One output's worst figures over the samples that were compared."""

    verdict: Literal["passed", "inconclusive", "failed"]
    samples: Count
    references: list[str]
    """`xla`, or `sample` for a sample's own outputs."""
    max_abs_error: Figure | None
    relative_error: Figure | None
    cosine: Figure | None
    top_k: int
    top_k_agreement: Figure | None


class LayerCount(BaseModel):
    """How many layers have these types. Both are None for those left unquantized."""

    weights: str | None
    activations: str | None
    layers: Count
