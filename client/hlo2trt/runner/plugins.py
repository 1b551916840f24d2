"""Makes plugins known to classic TensorRT. Their libraries come from the operator alone."""

import ctypes
import os
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from hlo2trt.errors import RuntimeUnavailableError
from hlo2trt.files import StrPath

SETTING = "HLO2TRT_PLUGIN_LIBRARIES"
_registered: set[str] = set()


def libraries_in(setting: str) -> list[str]:
    return [path for path in setting.split(os.pathsep) if path]


def register(trt: ModuleType, logger: Any, libraries: Iterable[StrPath]) -> None:
    """TensorRT's own plugins too."""
    opened = {path: _opened(path) for path in map(str, libraries) if path not in _registered}
    trt.init_libnvinfer_plugins(logger, "")
    for path, library in opened.items():
        # A library without this function has registered its plugins as it was opened.
        if hasattr(library, "getCreators") and not trt.get_plugin_registry().load_library(path):
            raise RuntimeUnavailableError(f"TensorRT cannot load the plugins of {Path(path).name}.")
        _registered.add(path)


def _opened(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise RuntimeUnavailableError(f"A library of {SETTING} cannot be opened: {error}") from None
