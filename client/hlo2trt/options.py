"""What a caller can ask of a build. Every field is part of the cache key and the manifest.

`Options` is the one declaration of an option: its flag, query parameter, dashboard field and row
in the manual are all derived from it.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

Backend = Literal["tensorrt-rtx", "tensorrt"]
Precision = Literal["fp32", "fp16", "bf16"]
Activations = Literal["fp32", "half"]
Quantize = Literal["int8-weights", "int4-weights", "int8", "fp8", "nvfp4"]
Printed = Literal["read", "lower", "raise", "simplify", "precision", "segment", "convert", "all"]
Section = Literal[
    "Numerics",
    "Quantization",
    "Shapes",
    "Check",
    "Signature",
    "Bundle",
    "Fallback",
    "Target",
    "Builder",
    "Reports",
]
Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]
DimName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]
TensorName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.]{0,127}$")]
EntryName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$")]
Names = list[TensorName] | dict[str, TensorName]
StateRule = Annotated[str, Field(pattern=r"^(donated|[^=]+=[^=]+)$", max_length=512)]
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
            raise ValueError(disorder(self.min, self.opt, self.max))
        return self


def disorder(*sizes: int) -> str:
    given, ordered = (":".join(map(str, each)) for each in (sizes, sorted(sizes)))
    return f"needs min <= opt <= max, not {given}; put the smallest first, as {ordered}"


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


class EntryOptions(_Strict):
    """Where one entry comes from, and the options in which it differs from the others."""

    module: str | None = None
    """A file's name without its suffix. By default the entry's name, or else the only module."""
    function: str | None = None
    """By default the entry's name if the module has such a function, or else as for `entry`."""
    input_names: Names | None = None
    output_names: Names | None = None
    profiles: list[dict[str, Bounds]] = Field([], max_length=32)
    dims: dict[DimName, Range] = {}
    dim_names: dict[str, list[DimName | None]] = {}
    value_bounds: dict[str, Bounds] = {}


class Plugin(_Strict):
    """One of classic TensorRT's own, or of a library that the operator has installed."""

    name: str = Field(min_length=1, max_length=1024)
    version: str = "1"
    namespace: str = ""
    fields: dict[str, int | float | str | list[int] | list[float]] = {}


class CustomCall(_Strict):
    """What a call's target computes. Also read from the name of a function alone."""

    function: str | None = None
    """One of the module being built; or of `module`, where it may be left out as `entry` may."""
    module: str | None = None
    """StableHLO, as text."""
    attributes: list[str] = []
    """Those of the call that are passed on: as further arguments, or as the plugin's fields."""
    plugin: Plugin | None = None
    """Used in place of the function by the backend `tensorrt`."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"function": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.function or self.module or self.plugin):
            raise ValueError("give a function, a module or a plugin")
        return self


def _option(
    default: Any,
    section: Section,
    title: str,
    description: str,
    *,
    flag: str | None = None,
    example: Any = None,
    **constraints: Any,
) -> Any:
    """`title` labels its field in a form. `flag` names its flag, if the option's name does not."""
    shown: dict[str, Any] = {"x-section": section} | ({"x-flag": flag} if flag else {})
    return Field(
        default,
        title=title,
        description=description,
        examples=None if example is None else [example],
        json_schema_extra=shown,
        **constraints,
    )


class Options(_Strict):
    entry: str | None = _option(
        None,
        "Signature",
        "Entry function",
        "The function to build. By default `main`, or else the only public one.",
    )
    names: Literal["position", "module"] = _option(
        "position",
        "Signature",
        "Where names come from",
        "With `module`, inputs and outputs have the module's own names, as `cache.0.k`.",
    )
    input_names: Names | None = _option(
        None,
        "Signature",
        "Names of the inputs",
        "A name for each input in place of in0, in1 and so on, or a mapping from old to new.",
        example=["ids", "mask"],
    )
    output_names: Names | None = _option(
        None,
        "Signature",
        "Names of the outputs",
        "A name for each output in place of out0, out1 and so on, or a mapping from old to new.",
        example=["logits"],
    )
    complex_as_pairs: bool = _option(
        False,
        "Signature",
        "Complex numbers as pairs",
        "Engines take and give complex64 as f32 with a last axis of 2, so it needs no XLA.",
    )

    entries: dict[EntryName, EntryOptions] = _option(
        {},
        "Bundle",
        "Entries",
        "The functions that one bundle holds, by name. By default, one of each module.",
        example={"prefill": {"dims": {"length": "1:64:512"}}, "decode": {}},
        max_length=32,
    )
    state: list[StateRule] = _option(
        [],
        "Bundle",
        "State",
        "What a session keeps between calls: `donated` arguments, or pairs of INPUT=OUTPUT.",
        example=["donated", "in1=out0"],
        max_length=4096,
    )
    weight_storage: Literal["auto", "engine", "bundle"] = _option(
        "auto",
        "Bundle",
        "Where weights are stored",
        "In the `bundle`, engines share weights and they can be swapped. `auto` does that if there "
        "are several entries, or with `simulatable`.",
    )
    simulatable: bool = _option(
        False,
        "Bundle",
        "Can run without a GPU",
        "Store each engine's network too, so that the bundle can be simulated.",
    )
    verifiable: bool = _option(
        False,
        "Bundle",
        "Can be verified on a GPU",
        "Store the check's samples and outputs too, for `hlo2trt verify`. Implies `check`.",
    )

    profiles: list[dict[str, Bounds]] = _option(
        [],
        "Shapes",
        "Profiles",
        "Shape bounds by input name. One engine holds up to 32 profiles.",
        flag="profile",
        example=[{"in0": {"min": [1, 4], "opt": [8, 4], "max": [32, 4]}}],
        max_length=32,
    )
    dims: dict[DimName, Range] = _option(
        {},
        "Shapes",
        "Bounds of dimensions",
        "Bounds of named dimensions, for every input and profile.",
        flag="dim",
        example={"batch": "1:8:32"},
    )
    dim_names: dict[str, list[DimName | None]] = _option(
        {},
        "Shapes",
        "Names of axes",
        "A name for each axis of an input, or `-` (in JSON, null). Equal names mean equal sizes.",
        example={"in0": ["batch", None]},
    )
    value_bounds: dict[str, Bounds] = _option(
        {},
        "Shapes",
        "Bounds of values",
        "Bounds on the elements of integer inputs that decide shapes.",
        example={"in1": {"min": [1], "opt": [8], "max": [32]}},
    )

    fallback: bool = _option(
        True, "Fallback", "Allow XLA segments", "Run in XLA what TensorRT cannot take."
    )
    force_fallback: list[str] = _option(
        [],
        "Fallback",
        "Ops to run in XLA",
        "Ops to run in XLA though TensorRT takes them.",
        example=["stablehlo.sort"],
    )
    custom_calls: dict[str, CustomCall] = _option(
        {},
        "Fallback",
        "Your own custom calls",
        "For each target, the StableHLO function or the TensorRT plugin that computes it.",
        example={"my_norm": {"function": "norm", "attributes": ["epsilon"]}},
        max_length=256,
    )

    precision: Precision = _option(
        "fp32",
        "Numerics",
        "Precision of matrix products",
        "The operand type of f32 matrix products and convolutions.",
    )
    activations: Activations = _option(
        "fp32",
        "Numerics",
        "Half precision between products too (--fp16, --bf16)",
        "With `half`, f32 values stay in `precision`'s type, fp16 or bf16, between products.",
    )
    keep_fp32: list[Annotated[str, Field(min_length=1, max_length=1024)]] = _option(
        [],
        "Numerics",
        "Ops and source lines to keep in f32",
        "What `precision` and `activations` leave in f32: ops, and source lines.",
        example=["softmax", "model.py:40-52"],
        max_length=1024,
    )
    tf32: bool = _option(
        False, "Numerics", "Allow TF32", "Let f32 matrix products round their operands to TF32."
    )
    fast_top_k: bool = _option(
        False, "Numerics", "Fast top-k", "Leave top-k's order of ties and NaN unspecified."
    )
    narrow_f64: bool = _option(
        False, "Numerics", "Narrow f64 to f32", "Compute in f32 though the signature has f64."
    )
    keep_f64: bool = _option(
        False,
        "Numerics",
        "Run f64 in XLA, and never narrow it",
        "Run in XLA the f64 that would be narrowed to f32.",
    )

    quantize: Quantize | None = _option(
        None,
        "Quantization",
        "Quantize",
        "The type of the weights, or of weights and activations, which needs calibration. "
        "The rest of an f32 module runs as with --fp16, unless `precision` is fp16 or bf16.",
    )
    calibration_method: Literal["least-error", "percentile", "max"] = _option(
        "least-error",
        "Quantization",
        "How ranges are chosen",
        "An activation's range: the one with the least squared error, a percentile, or its peak.",
    )
    calibration_percentile: float = _option(
        99.99,
        "Quantization",
        "Percentile",
        "The share of an activation's values that `percentile` keeps in range.",
        ge=50,
        le=100,
    )
    smoothing: float | None = _option(
        None,
        "Quantization",
        "Smoothing of outlier channels",
        "How much of a channel's range `int8` moves from a layer's input to its weights, "
        "from 0 to 1. By default, what gives each input the least error.",
        ge=0,
        le=1,
    )
    block_size: int | None = _option(
        None,
        "Quantization",
        "Weights in a block",
        "The most int4 weights that share a scale: 16, 32, 64 or 128. By default 32.",
    )
    keep_unquantized: list[Annotated[str, Field(min_length=1, max_length=1024)]] = _option(
        [],
        "Quantization",
        "Layers to leave unquantized",
        "Layers by name, with `*` for any text, and ops and source lines.",
        example=["lm_head*", "model.py:40-52"],
        max_length=4096,
    )
    meet_thresholds: bool = _option(
        True,
        "Quantization",
        "Keep layers in half precision to meet the thresholds",
        "Leave the layers that add the most error unquantized until the samples meet `thresholds`.",
    )

    backend: Backend = _option(
        "tensorrt-rtx", "Target", "Backend", "TensorRT for RTX, or classic TensorRT."
    )
    gpu: str | None = _option(
        None, "Target", "GPU", "The GPU model that classic TensorRT builds on, or a check runs on."
    )
    compute_capabilities: list[int] = _option(
        [],
        "Target",
        "Compute capabilities",
        "TensorRT for RTX: the GPUs to build for. By default 86, 89, 120 and 121, and also 80, "
        "which NVIDIA's support matrix does not list.",
        flag="compute_capability",
        example=[89],
    )
    hardware_compatibility: Literal["none", "ampere_plus", "same_compute_capability"] = _option(
        "none",
        "Target",
        "Hardware compatibility",
        "Classic TensorRT: which other GPUs may load the engine.",
    )
    version_compatible: bool = _option(
        False,
        "Builder",
        "Version compatible",
        "Classic TensorRT: let later releases of the same major version load the engine.",
    )
    optimization_level: int | None = _option(
        None, "Builder", "Optimization level", "The builder's effort, from 0 to 5.", ge=0, le=5
    )
    workspace_bytes: int | None = _option(
        None,
        "Builder",
        "Workspace in bytes",
        "The most scratch memory that the builder may give a layer.",
        gt=0,
        lt=2**63,
    )
    weight_streaming: bool = _option(
        False, "Builder", "Weight streaming", "Let the runtime keep weights in host memory."
    )
    refit: bool = _option(
        False,
        "Builder",
        "Refittable",
        "Let the weights be replaced by others later, by name. It costs fusion. Needs a GPU.",
    )
    strip_weights: bool = _option(
        False,
        "Builder",
        "Strip the weights",
        "Leave the weights out, to be refitted with the very same ones. Others give undefined "
        "results, unless `refit` is set too. Needs a GPU.",
    )

    record_kernels: bool = _option(
        True, "Reports", "Record the kernels", "TensorRT for RTX: keep the list of kernels."
    )
    print_after: list[Printed] = _option(
        [],
        "Reports",
        "Stages to print the graph after",
        "Print the graph after these stages. The API returns it in the plan's `graphs`.",
        example=["lower", "raise"],
    )

    check: bool = _option(
        False,
        "Check",
        "Check the outputs against XLA's",
        "Compare with XLA each sample that has no expected outputs, "
        "or random samples if none is given.",
    )
    check_on_gpu: bool = _option(
        False,
        "Check",
        "Check the engines on a GPU too",
        "Run each sample on the real engines too, on a worker that has a GPU. Implies `check`.",
    )
    rtol: Tolerance | None = _option(
        None,
        "Check",
        "Relative tolerance of the check",
        "Each float's relative tolerance. Implies `check`.",
    )
    atol: Tolerance | None = _option(
        None,
        "Check",
        "Absolute tolerance of the check",
        "Each float's absolute tolerance. Implies `check`.",
    )
    thresholds: dict[TensorName | Literal["*"], Thresholds] = _option(
        {},
        "Check",
        "Thresholds of the check",
        "Limits by output name, or `*` for every float output. Implies `check`.",
        flag="threshold",
        example={"out0": {"min_cosine": 0.999}},
    )
    keep_failed: bool = _option(
        False,
        "Check",
        "Keep the engine if its check fails",
        "Keep the engines if a check fails. The build fails all the same.",
    )

    @property
    def uses_plugins(self) -> bool:
        return self.backend == "tensorrt" and any(x.plugin for x in self.custom_calls.values())

    @property
    def is_refittable(self) -> bool:
        return self.refit or self.strip_weights

    @property
    def gpu_to_build_on(self) -> str | None:
        """TensorRT for RTX builds anywhere, so its `gpu` can only be that of a check."""
        return None if self.check_on_gpu and self.backend == "tensorrt-rtx" else self.gpu

    @property
    def needs_calibration(self) -> bool:
        return self.quantize in ("int8", "fp8", "nvfp4")

    @field_validator("block_size")
    @classmethod
    def _one_that_fuses(cls, given: int | None) -> int | None:
        if given not in (None, 16, 32, 64, 128):
            raise ValueError("a block has 16, 32, 64 or 128 weights")
        return given

    @field_validator("state", mode="before")
    @classmethod
    def _as_pairs(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return [f"{before}={after}" for before, after in given.items()]
        return [given] if isinstance(given, str) else given

    @field_validator("entries", mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        are_names = isinstance(given, list) and all(isinstance(name, str) for name in given)
        return {name: {} for name in given} if are_names else given

    @model_validator(mode="after")
    def _simulation_reads_the_weights(self) -> Self:
        if self.simulatable and self.weight_storage == "engine":
            raise ValueError("simulatable needs the weights in the bundle, not in the engines")
        return self

    @model_validator(mode="after")
    def _running_needs_the_weights(self) -> Self:
        if self.check_on_gpu and self.strip_weights:
            raise ValueError("check_on_gpu cannot run an engine that strip_weights leaves empty")
        return self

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
