"""Gives each segment of a bundle the runtime that it needs."""

import importlib
import os
import warnings
from types import ModuleType

import numpy as np

from hlo2trt.bundle import Bundle
from hlo2trt.capabilities import listed
from hlo2trt.errors import InvalidBundleError, RuntimeUnavailableError
from hlo2trt.manifest import Manifest, Segment, Target
from hlo2trt.runner.model import Model, placed
from hlo2trt.runner.values import Value
from hlo2trt.runner.walk import Executor, Walk

SIMULATED = "Simulated: the networks are evaluated on the CPU, and no engine runs."


def load(
    bundle: Bundle | str | os.PathLike[str],
    *,
    device: int = 0,
    allow_host_code: bool = False,
    entry: str | None = None,
    simulate: bool = False,
) -> Model:
    """The model in a bundle, with its engines loaded on the GPU numbered `device`.

    A version-compatible engine carries native code, which runs only with `allow_host_code`.
    `simulate` needs no GPU, but the whole package and a bundle that was built `simulatable`.
    """
    bundle = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
    segments = bundle.manifest.entry(entry).segments
    loaded = Loaded(bundle, segments, device, allow_host_code, simulate)
    executors = [loaded.executors[index] for index in segments]
    return Model(
        bundle.manifest, executors, entry=entry, weights=loaded.weights, simulated=simulate
    )


class Loaded:
    """Executors for some segments, or for all, and one copy of the weights that they read."""

    def __init__(
        self,
        bundle: Bundle | str | os.PathLike[str],
        segments: list[int] | None,
        device: int,
        allow_host_code: bool,
        simulate: bool,
    ) -> None:
        self._bundle = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
        self.manifest = manifest = self._bundle.manifest
        every = dict(enumerate(manifest.segments))
        if not {at for entry in manifest.entries.values() for at in entry.segments} <= every.keys():
            raise InvalidBundleError("An entry has a segment that the manifest does not list.")
        if manifest.failed_check:
            warnings.warn(
                "This bundle failed its check, and was kept by keep_failed.", stacklevel=3
            )
        chosen = every if segments is None else {at: every[at] for at in segments}
        engines = [segment for segment in chosen.values() if segment.backend == "tensorrt"]
        self.device = device if engines and not simulate else None
        """The GPU that holds weights and state, if any does."""
        self.executors: dict[int, Executor] = {}
        for index, segment in chosen.items():
            if segment.backend == "xla":
                self.executors[index] = self._xla(segment, device)
            elif simulate:
                self.executors[index] = self._simulation(segment)
            else:
                self.executors[index] = self._engine(segment, device, allow_host_code)
        self.weights: dict[str, Value] = {**self._bundle.weights()}
        if self.device is not None:
            in_engines = {spec.name for segment in engines for spec in segment.inputs}
            for name, x in self.weights.items():  # A view would keep the whole file on the host.
                self.weights[name] = placed(x, device) if name in in_engines else np.array(x)
        if simulate:
            warnings.warn(SIMULATED, stacklevel=3)

    def walk(self, entry: str) -> Walk:
        return Walk(self.manifest, self.manifest.entry(entry), self.executors, self.weights)

    def _xla(self, segment: Segment, device: int) -> Executor:
        content = self._bundle.read(segment)
        _require("jax", "jax")
        from hlo2trt.runner.xla import XlaSegment

        executor = XlaSegment(segment, content, device)
        if executor.on_gpu:
            _require("cuda.bindings", "cuda-bindings")
        return executor

    def _engine(self, segment: Segment, device: int, allow_host_code: bool) -> Executor:
        content, target = self._bundle.read(segment), self.manifest.target
        _check_options(self.manifest, allow_host_code)
        trt = _require(target.backend.replace("-", "_"), f"{target.backend}=={target.version}")
        _require("cuda.bindings", "cuda-bindings")
        from hlo2trt.runner.cuda import Gpu
        from hlo2trt.runner.engine import Engine

        target = target_of(segment, target)
        if target.narrowed_by:
            check_capability(target, device, Gpu.numbered(device).compute_capability)
        return Engine(
            trt, content, target, device, allow_host_code, has_plugins=bool(segment.plugins)
        )

    def _simulation(self, segment: Segment) -> Executor:
        if not segment.network:
            raise RuntimeUnavailableError(
                "This bundle does not hold its engines' networks, so it cannot be simulated. "
                "Build it with --simulatable."
            )
        try:
            simulator = importlib.import_module("hlo2trt_conversions.simulator")
        except ImportError as error:
            raise RuntimeUnavailableError(
                f"Simulating needs the whole hlo2trt package, not the client alone ({error})."
            ) from error
        executor: Executor = simulator.restored(self._bundle.read(segment.network))
        return executor


def target_of(segment: Segment, target: Target) -> Target:
    """An engine that lacks the types of the bundle's others still has the whole default target."""
    if not target.narrowed_by:
        return target
    own = segment.compute_capabilities
    changes = {"compute_capabilities": own, "narrowed_by": target.narrowed_by if own else []}
    return target.model_copy(update=changes)


def check_capability(target: Target, device: int, capability: int) -> None:
    """Not left to TensorRT, since a narrowed engine's header lists the GPUs that it lost."""
    if capability < min(target.compute_capabilities, default=0):
        raise RuntimeUnavailableError(
            f"GPU {device} has compute capability {capability}. This bundle holds "
            f"{listed(target.narrowed_by)} tensors, and an engine of it runs only on "
            f"{listed(target.compute_capabilities)}."
        )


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
