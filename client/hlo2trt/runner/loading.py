"""Gives each segment of a bundle the runtime that it needs."""

import importlib
import os
import warnings
from types import ModuleType

from hlo2trt.bundle import Bundle
from hlo2trt.errors import RuntimeUnavailableError
from hlo2trt.manifest import Manifest
from hlo2trt.runner.model import Executor, Model


def load(
    bundle: Bundle | str | os.PathLike[str], *, device: int = 0, allow_host_code: bool = False
) -> Model:
    """The model in a bundle, with its engines loaded on the GPU numbered `device`.

    A version-compatible engine carries native code, which runs only with `allow_host_code`.
    """
    bundle = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
    manifest = bundle.manifest
    if manifest.failed_check:
        warnings.warn("This bundle failed its check, and was kept by keep_failed.", stacklevel=2)
    executors: list[Executor] = []
    for segment in manifest.segments:
        content = bundle.read(segment)
        if segment.backend == "xla":
            _require("jax", "jax")
            from hlo2trt.runner.xla import XlaSegment

            executor = XlaSegment(segment, content, device)
            if executor.on_gpu:
                _require("cuda.bindings", "cuda-bindings")
            executors.append(executor)
        else:
            _check_options(manifest, allow_host_code)
            backend = manifest.target.backend
            trt = _require(backend.replace("-", "_"), f"{backend}=={manifest.target.version}")
            _require("cuda.bindings", "cuda-bindings")
            from hlo2trt.runner.engine import Engine

            executors.append(Engine(trt, content, manifest.target, device, allow_host_code))
    return Model(manifest, executors)


def _check_options(manifest: Manifest, allow_host_code: bool) -> None:
    if manifest.options.get("strip_weights"):
        raise RuntimeUnavailableError(
            "This bundle was built with strip_weights: its engines hold no weights. "
            "Refit them with TensorRT's Refitter, or build without that option."
        )
    if manifest.options.get("version_compatible") and not allow_host_code:
        raise RuntimeUnavailableError(
            "This bundle's engines are version compatible, so they carry native code. "
            "If you trust where it came from, load it with allow_host_code=True."
        )


def _require(module: str, requirement: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RuntimeUnavailableError(
            f"This bundle needs {module}, which cannot be imported ({error}). "
            f"Install it with: pip install '{requirement}'"
        ) from error
