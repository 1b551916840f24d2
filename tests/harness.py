"""One harness for the compiler's tests: export, build for real, run, and compare with XLA."""

import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.passmanager import PassManager

import hlo2trt
from hlo2trt.kernels import KernelReport
from hlo2trt.options import Options
from hlo2trt.report import Plan
from hlo2trt.runner.xla import XlaProgram
from hlo2trt_conversions.driver import checking, compiler
from hlo2trt_conversions.driver.conversion import Conversion
from hlo2trt_plan.limits import Limits
from tests.conversions.simulator.modes import undocumented

bf16 = ml_dtypes.bfloat16
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2}
HALF = {"precision": "fp16", "activations": "half"}
on_gpu = False
"""Set for the tests that `-m gpu` selects."""
backend = "tensorrt-rtx"
"""Set by `--backend`."""

# A GPU's products round to TF32. XLA's segments in a bundle still choose their own device.
jax.config.update("jax_default_device", "cpu")


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def normal(*shape, dtype=np.float32, seed=0):
    real, imag = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return np.asarray(real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def small(*shape, dtype=np.int32, seed=0, low=0, high=10):
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape)).astype(
        dtype
    )


def edge_integers(dtype):
    info = np.iinfo(dtype)
    near = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, info.bits - 1, info.bits, 100]
    far = [info.max // 3, info.max // 2, info.max // 2 + 1, info.max - 1, info.max]
    return np.array([x for x in near + far if x >= info.min], dtype)


def edge_floats(dtype=np.float32):
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.tiny, 1e-3, 0.2, 0.5, 1, 1.5, 2, 2.5, 3, 7.7, 80, 1e4, info.max, np.inf]
    return np.array([np.nan, *sizes, *(-float(size) for size in sizes)], np.float64).astype(dtype)


def every_pair(values):
    return [side.ravel() for side in np.meshgrid(values, values)]


def export(function, *arrays, shapes=None, given=(), platform="cuda"):
    """`shapes` has one spelling for each argument, as "b, 4"; `given` has constraints on them."""
    with jax.enable_x64(True):
        specs = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays]
        specs = jax.export.symbolic_args_specs(specs, shapes, given) if shapes else specs
        return jax.export.export(jax.jit(function, keep_unused=True), platforms=[platform])(*specs)


def as_text(module, *arrays, **spelling):
    return module if isinstance(module, str) else export(module, *arrays, **spelling).mlir_module()


def one_op(name, operands, attributes="", results=None, body=""):
    """A module of one op, whose result is by default like its last operand."""
    results = results or operands[-1:]
    given, returned = ", ".join(operands), ", ".join(results)
    arguments = ", ".join(f"%x{index}: {type}" for index, type in enumerate(operands))
    xs = ", ".join(f"%x{index}" for index in range(len(operands)))
    ys = ", ".join(f"%y{index}" for index in range(len(results)))
    return f"""func.func @main({arguments}) -> ({returned}) {{
      {ys} = "stablehlo.{name}"({xs}) {body} {{{attributes}}} : ({given}) -> ({returned})
      return {ys} : {returned}
    }}"""


def read(module, *, limits=Limits(), weights=None, **options):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "module")
        path.write_bytes(module.encode() if isinstance(module, str) else module)
        settings = {
            "scratch": Path(scratch),
            "name": "m.mlir",
            "limits": limits,
            "weights": [weights] if weights else [],
        }
        return compiler.read(path, Options(**{"backend": backend} | options), **settings)


def plan_of(module, *arrays, shapes=None, **options):
    return explained(compiler.dry_run(read(as_text(module, *arrays, shapes=shapes), **options)))


def explained(plan):
    """Holds a plan to giving a reason for each XLA segment, and for one engine after another."""
    for entry in [x.segments for x in plan.entries.values()] or [range(len(plan.segments))]:
        segments = [plan.segments[index] for index in entry]
        for before, segment in zip([None, *segments], segments):
            if before and before.backend == segment.backend:
                assert any(" data" in reason.message for reason in segment.reasons)
            assert segment.reasons or segment.backend == "tensorrt"
        assert not any(x.reasons for x in segments[:1] if x.backend == "tensorrt")
    return plan


def on_a_large_stack(function, *arguments, **named):
    threading.stack_size(256 * 2**20)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments, **named).result()


class Unlisted:
    """In place of the list of kernels, where the backend gives none."""

    @property
    def totals(self):
        pytest.skip("only TensorRT for RTX lists its kernels; what came before that passed")

    kernels = sizes = totals


@dataclass
class Built:
    plan: Plan
    model: hlo2trt.Model
    kernels: KernelReport
    bytes: int

    @property
    def backends(self):
        return [segment.backend for segment in self.plan.segments]

    @property
    def layers(self):
        return self.plan.segments[0].layers

    @property
    def patterns(self):
        return self.plan.segments[0].patterns


def build(source):
    with tempfile.TemporaryDirectory() as folder:
        compiled = on_a_large_stack(compiler.compile, source, Path(folder))
        explained(compiled.plan)
        is_rtx = source.options.backend == "tensorrt-rtx"
        assert bool(compiled.kernels) == (source.options.record_kernels and is_rtx)
        kernels = compiled.kernels if is_rtx else Unlisted()
        size = sum(segment.bytes for segment in compiled.manifest.segments)
        if on_gpu:
            return Built(compiled.plan, hlo2trt.load(folder, runtime_cache=False), kernels, size)
    for part in compiled.planned.parts:
        if isinstance(part, Conversion):
            assert not undocumented(part.net.trt, part.net.definition)
    model = checking.simulated(source, compiled.planned)
    return Built(compiled.plan, model, kernels, size)


def assert_same(got, want, rtol=None, atol=None):
    assert len(got) == len(want)
    for ours, theirs in zip(got, want):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            relative = TOLERANCES.get(ours.dtype.name, 2e-5) if rtol is None else rtol
            wide = np.complex128 if ours.dtype.kind == "c" else np.float64
            floor = relative if atol is None else atol
            pair = (np.asarray(x).astype(wide) for x in (ours, theirs))
            np.testing.assert_allclose(*pair, relative, floor)


def in_xla(text):
    """XLA's CPU compiler in jaxlib 0.11.2 aborts on JAX's cumsum, unless it runs the definition."""
    if 'composite "chlo.scan"' in text:
        with mlir.make_ir_context():
            module = ir.Module.parse(text)
            passes = "builtin.module(func.func(stablehlo-legalize-composite-to-call))"
            PassManager.parse(passes).run(module.operation)
            text = str(module)
    return XlaProgram(text.encode())


def assert_matches_xla(
    module, *arrays, shapes=None, given=(), also=(), whole=True, rtol=None, atol=None, **options
):
    """`also` holds further samples. A `shapes` name is bounded by the samples unless in `dims`."""
    samples, text = [arrays, *also], as_text(module, *arrays, shapes=shapes, given=given)
    if shapes and not options.keys() & {"dims", "profiles"}:
        sizes = [
            np.array([sample[index].shape for sample in samples]) for index in range(len(arrays))
        ]
        bounds = [{"min": s.min(0), "opt": s[0], "max": s.max(0)} for s in sizes]
        options["profiles"] = [
            {f"in{i}": {k: v.tolist() for k, v in b.items()} for i, b in enumerate(bounds)}
        ]
    built, reference = build(read(text, **options)), in_xla(text)
    reasons = {op.fallback_reason for segment in built.plan.segments for op in segment.ops}
    assert not whole or built.backends == ["tensorrt"], reasons
    for sample in samples:
        assert_same(built.model(*sample), reference(sample), rtol, atol)
    return built
