"""An MLIR context that knows every dialect, type and pass that modules need."""

import importlib.util
import sys
from functools import cache
from types import ModuleType
from typing import Any

from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir.dialects import stablehlo


def new_context() -> Any:
    """One for each module, because a second parse renames `dense_resource` keys."""
    context = make_ir_context()
    context.allow_unregistered_dialects = True  # for MLIR-TensorRT's attributes
    stablehlo.deserialize_portable_artifact(context, _empty_artifact())  # loads the quant dialect
    return context


@cache
def _empty_artifact() -> bytes:
    stablehlo.register_stablehlo_passes()
    for dialect in ("shape", "tensor"):  # or jaxlib looks for the module anew at every op
        if not importlib.util.find_spec(name := f"jaxlib.mlir.dialects.{dialect}"):
            sys.modules[name] = ModuleType(name)
    artifact: bytes = stablehlo.serialize_portable_artifact_str(
        "module {}", stablehlo.get_current_version()
    )
    return artifact
