"""Build TensorRT engines from StableHLO through an hlo2trt service, and run the result."""

from hlo2trt import errors
from hlo2trt.builds import Build
from hlo2trt.bundle import Bundle
from hlo2trt.client import Client
from hlo2trt.errors import Error
from hlo2trt.manifest import Manifest
from hlo2trt.options import Options
from hlo2trt.progress import Progress
from hlo2trt.report import Plan
from hlo2trt.runner import Model, load
from hlo2trt.version import __version__

__all__ = [
    "Build",
    "Bundle",
    "Client",
    "Error",
    "Manifest",
    "Model",
    "Options",
    "Plan",
    "Progress",
    "__version__",
    "errors",
    "load",
]
