"""What a caller can ask of a build. Every field is part of the cache key and the manifest."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Backend = Literal["tensorrt-rtx", "tensorrt"]
Precision = Literal["fp32", "fp16", "bf16"]
Activations = Literal["fp32", "half"]
Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]
DimName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]
TensorName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.]{0,127}$")]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Range(_Strict):
    """The sizes that one dimension takes. Also read from "1:8:32", "1:32" or a single size."""

    min: Int64
    opt: Int64
    max: Int64

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str | int):
            return given
        parts = str(given).split(":")
        if len(parts) > 3:
            raise ValueError("write a range as min:opt:max, min:max or one size")
        return {"min": parts[0], "opt": parts[1 if len(parts) > 1 else 0], "max": parts[-1]}

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not self.min <= self.opt <= self.max:
            raise ValueError(f"needs min <= opt <= max, not {self.min}:{self.opt}:{self.max}")
        return self


class Bounds(_Strict):
    """The smallest, usual and largest shape of an input, or values of a small integer input."""

    min: list[Int64]
    opt: list[Int64]
    max: list[Int64]


class Thresholds(_Strict):
    """What one output must meet. If any limit is given, the limits alone decide."""

    rtol: Tolerance | None = None
    atol: Tolerance | None = None
    max_abs_error: Tolerance | None = None
    max_relative_error: Tolerance | None = None
    min_cosine: float | None = Field(None, ge=-1, le=1)
    min_top_k_agreement: float | None = Field(None, ge=0, le=1)
    top_k: int = Field(1, ge=1, lt=2**31)


class Options(_Strict):
    entry: str | None = Field(None, description="The function to build, if not `main`.")
    input_names: list[TensorName] | None = Field(None, description="Instead of in0, in1, ...")
    output_names: list[TensorName] | None = Field(None, description="Instead of out0, out1, ...")

    profiles: list[dict[str, Bounds]] = Field(
        [], max_length=32, description="Shape bounds by input name; one engine holds them all."
    )
    dims: dict[DimName, Range] = Field(
        {}, description="Bounds of named dimensions, for every input and profile."
    )
    dim_names: dict[str, list[DimName | None]] = Field(
        {}, description="A name or null for each axis of an input. Equal names mean equal sizes."
    )
    value_bounds: dict[str, Bounds] = Field(
        {}, description="Bounds on the elements of integer inputs that decide shapes."
    )

    fallback: bool = Field(True, description="Run in XLA what TensorRT cannot take.")
    force_fallback: list[str] = Field([], description="Ops to run in XLA, as `stablehlo.sort`.")

    narrow_f64: bool = Field(False, description="Compute in f32 though the signature has f64.")
    keep_f64: bool = Field(False, description="Run in XLA the f64 that would be narrowed to f32.")
    precision: Precision = Field(
        "fp32", description="The operand type of f32 matrix products and convolutions."
    )
    activations: Activations = Field(
        "fp32", description="With `half`, f32 values stay in `precision`'s type between products."
    )
    keep_fp32: list[Annotated[str, Field(min_length=1, max_length=1024)]] = Field(
        [],
        max_length=1024,
        description="What `precision` and `activations` leave in f32: ops, as `stablehlo.tanh` or "
        "`softmax`, and source lines, as `model.py:40` or `model.py:40-52`.",
    )
    tf32: bool = Field(False, description="Let f32 matrix products round their operands to TF32.")
    fast_top_k: bool = Field(False, description="Leave top-k's order of ties and NaN unspecified.")

    backend: Backend = "tensorrt-rtx"
    gpu: str | None = Field(None, description="Classic TensorRT: the GPU model to build on.")
    compute_capabilities: list[int] = Field(
        [], description="TensorRT for RTX: the GPUs to build for, as 89. Default: 80 and later."
    )
    hardware_compatibility: Literal["none", "ampere_plus", "same_compute_capability"] = "none"
    version_compatible: bool = False
    optimization_level: int | None = Field(None, ge=0, le=5)
    workspace_bytes: int | None = Field(None, gt=0, lt=2**63)
    weight_streaming: bool = False
    refit: bool = Field(False, description="Let the weights be replaced later, by name.")
    strip_weights: bool = Field(False, description="Leave the weights out, to be refitted.")

    record_kernels: bool = Field(
        True, description="TensorRT for RTX: keep the list of kernels, for `/kernels`."
    )
    check: bool = Field(
        False,
        description="Compare with XLA each sample that has no expected outputs, "
        "or random samples if none is given.",
    )
    rtol: Tolerance | None = Field(None, description="Each float's relative tolerance in a check.")
    atol: Tolerance | None = Field(None, description="Each float's absolute tolerance in a check.")
    thresholds: dict[TensorName | Literal["*"], Thresholds] = Field(
        {}, description="Limits for a check by output name, or `*` for every float output."
    )
    keep_failed: bool = Field(
        False, description="Keep the engines if a check fails. The build fails all the same."
    )

    @model_validator(mode="after")
    def _half_has_a_type(self) -> Self:
        if self.activations == "half" and self.precision == "fp32":
            raise ValueError('activations "half" needs the precision fp16 or bf16')
        return self

    @model_validator(mode="after")
    def _f64_goes_one_way(self) -> Self:
        if self.keep_f64 and self.narrow_f64:
            raise ValueError("give keep_f64 or narrow_f64, not both")
        return self
