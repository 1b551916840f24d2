"""Exports a JAX function, with the arrays that it closes over as constants."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
from huggingface_hub import hf_hub_download
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir
from safetensors.numpy import load_file

from benchmarks.models import in_jax
from benchmarks.models.catalogue import MODELS, Axis, Model
from benchmarks.models.folder import write_module, write_sample


def export(name: str, dynamic: bool, folder: Path) -> None:
    model = MODELS[name]
    weights = in_jax.Layer(load_file(hf_hub_download(model.repository, "model.safetensors")))
    function = partial(getattr(in_jax, name.replace("-", "_")), weights)
    write_function(
        function, model, function(*map(jax.numpy.asarray, model.examples())), dynamic, folder
    )


def write_function(
    function: Callable[..., Any], model: Model, expected: Sequence[Any], dynamic: bool, folder: Path
) -> None:
    examples = [jax.numpy.asarray(each) for each in model.examples()]  # Narrows int64, as JAX will.
    write_sample(folder, examples, expected)
    shapes = _symbolic_shapes(model) if dynamic else [each.shape for each in examples]
    arguments = [jax.ShapeDtypeStruct(shape, x.dtype) for shape, x in zip(shapes, examples)]
    exported = jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments)
    write_module(folder, ir.Module.parse(exported.mlir_module(), make_ir_context()))


def _symbolic_shapes(model: Model) -> list[Sequence[Any]]:
    axes = sorted({axis for each in model.inputs for axis in each.free_axes.values()})
    # Slicing a table of positions by the length needs a bound on the length.
    scope = jax.export.SymbolicScope([f"{axis.name} <= {axis.max}" for axis in axes])
    return [
        jax.export.symbolic_shape(
            ", ".join(size.name if isinstance(size, Axis) else str(size) for size in each.shape),
            scope=scope,
        )
        for each in model.inputs
    ]
