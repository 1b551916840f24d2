"""What XLA makes of a module, and how much of that is rounding."""

import re
from functools import lru_cache

import jax
import ml_dtypes
import numpy as np
from jax.extend import backend

from hlo2trt.runner.xla import XlaProgram

_FLAGS = {
    "xla_allow_excess_precision": False,  # else it skips a rounding that a near miss has added
    "xla_backend_optimization_level": 0,  # this and the rest make compiling four times as fast
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_use_fusion_emitters": False,
    "xla_llvm_disable_expensive_passes": True,
}
_FLOATS = (np.float32, np.float16, ml_dtypes.bfloat16)
_FLOAT = r"(?<=[<x])(?:f32|f16|bf16)>"
_CONSTANT = rf"(%\w+) = (stablehlo\.constant .*) : (tensor<\w*{_FLOAT})"
_NUDGES = 8


def in_xla(text, arrays):
    return _compiled(text)(arrays)


@lru_cache(2)
def _compiled(text):
    if "?" in text:
        return XlaProgram(text.encode())
    device, options = jax.devices("cpu")[0], backend.get_compile_options(1, 1)
    options.env_option_overrides = [*_FLAGS.items()]
    executable = device.client.compile_and_load(text, [device], options)

    def run(arrays):
        with jax.enable_x64(True):
            return [np.array(y) for y in executable.execute([jax.device_put(x) for x in arrays])]

    return run


def rounding_errors(text, arrays):
    """For each element of each result: XLA's largest error at these inputs and a few nearby.

    The truth is the module in f64. So a sum that cancels may be far off, and nothing else may.
    """
    wide, random, errors = _in_f64(text), np.random.default_rng(0), []
    for step in range(_NUDGES):
        near = [
            (x * (1 + step * 1e-3 * random.normal(size=x.shape))).astype(x.dtype)
            if x.dtype in _FLOATS
            else x
            for x in arrays
        ]
        truths = in_xla(wide, [x.astype(np.float64) if x.dtype in _FLOATS else x for x in near])
        with np.errstate(invalid="ignore"):
            pairs = zip(in_xla(text, near), truths)
            errors.append([abs(y.astype(float) - truth.astype(float)) for y, truth in pairs])
    return [np.nan_to_num(np.fmax.reduce(each), nan=0, posinf=np.inf) for each in zip(*errors)]


def _in_f64(text):
    """Constants keep their types, and so their values, and are then converted."""

    def widened(line):
        if "composite_attributes" in line:
            head, _, types = line.rpartition(" : (")
            return f"{head} : ({widened(types)}"
        if not (found := re.search(_CONSTANT, line)):
            return re.sub(_FLOAT, "f64>", line)
        name, constant, type = found.groups()
        narrow = f"%narrow_{name[1:]}"
        convert = f"{name} = stablehlo.convert {narrow} : ({type}) -> {widened(type)}"
        return f"{narrow} = {constant} : {type}\n{convert}"

    return "\n".join(map(widened, text.splitlines()))
