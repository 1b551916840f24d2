"""Binds arguments to the arrays of a safetensors or npz file, which makes them constants."""

import json
import math
import re
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from hlo2trt.arrays import read_npz
from hlo2trt.errors import InvalidInputError, InvalidWeightsError, LimitExceededError
from hlo2trt_plan.graph.module import Module
from hlo2trt_plan.graph.types import BF16, BOOL, BY_MLIR_NAME, F8, F32, UNKNOWN, Array
from hlo2trt_plan.limits import Limits

_SAFETENSORS_TYPES = {
    **{name.upper().replace("UI", "U"): dtype for name, dtype in BY_MLIR_NAME.items()},
    **{"BOOL": BOOL, "F8_E4M3": F8, "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2)},
    "C64": np.dtype(np.complex64),
}
_PATH_STEP = re.compile(r"""\[['"]?(.*?)['"]?\]|([^.\[\]]+)""")


def bind_weights(module: Module, path: Path, limits: Limits) -> None:
    """A key is `arg<position>`, the argument's name in the module, or the end of that name.

    So `dense.kernel` and `dense/kernel` both find JAX's `params['dense']['kernel']`.
    """
    spellings: dict[str, list[int]] = {}
    paths = {i: _steps(module.annotations[i].name or "") for i in module.inputs}
    for position, steps in paths.items():
        for spelling in {f"arg{position}", *(".".join(steps[at:]) for at in range(len(steps)))}:
            spellings.setdefault(spelling, []).append(position)
    roots = set[str]()
    for key, array in _arrays(path, limits).items():
        steps = _steps(key.replace("/", "."))
        found = spellings.get(".".join(steps), [])
        found = [i for i in found if len(paths[i]) <= len(steps) + 1] or found
        if len(found) != 1 or found[0] in module.bound:
            fault = "no argument" if not found else "more than one argument, or one twice"
            names = ", ".join(module.argument_name(i) for i in module.inputs[:8])
            raise InvalidWeightsError(
                f"The weight {key[:200]} names {fault}. The arguments are {names}, ..."
            )
        module.bound[found[0]] = _fitted(module, found[0], key, array)
        roots.update(
            paths[found[0]][:1] if len(paths[found[0]]) > 1 and key != f"arg{found[0]}" else ()
        )
    if missing := [
        i for i in module.inputs if len(paths[i]) > 1 and paths[i][0] in roots - {"args"}
    ]:
        raise InvalidWeightsError(
            f"The weights lack {module.argument_name(missing[0])}"
            + (f" and {len(missing) - 1} more." if missing[1:] else ".")
        )


def _steps(name: str) -> list[str]:
    return [part for a, b in _PATH_STEP.findall(name) for part in (a or b).split(".")]


def _fitted(module: Module, position: int, key: str, array: Array) -> Array:
    type = module.main.arguments[position].type
    if type.dtype == BF16 and array.dtype == F32:  # as it travels in an npz
        array = array.astype(BF16)
    fits = array.ndim == len(type.shape) and all(
        a in (b, UNKNOWN) for a, b in zip(type.shape, array.shape)
    )
    if not fits or array.dtype != type.dtype:
        raise InvalidWeightsError(
            f"The weight {key[:200]} is {array.dtype}{list(array.shape)}, but "
            f"{module.argument_name(position)} is {type.dtype}{list(type.shape)}."
        )
    return array


def _arrays(path: Path, limits: Limits) -> dict[str, Array]:
    with path.open("rb") as file:
        start = file.read(8)
    try:
        if start.startswith(b"PK"):
            return read_npz(path, limits.decompressed_bytes)
        if path.stat().st_size > limits.decompressed_bytes:
            raise LimitExceededError(f"The weights are over {limits.decompressed_bytes} bytes.")
        with safe_open(path, "numpy"):  # checks the header, but can only copy the arrays out
            return _viewed(np.memmap(path, np.uint8, "r"), 8 + int.from_bytes(start, "little"))
    except (SafetensorError, InvalidInputError, KeyError) as error:
        raise InvalidWeightsError(f"The weights are neither safetensors nor npz: {error}") from None


def _viewed(file: Array, data_start: int) -> dict[str, Array]:
    header = json.loads(file[8:data_start].tobytes())
    header.pop("__metadata__", None)
    return {
        key: np.frombuffer(
            file,
            _SAFETENSORS_TYPES[entry["dtype"]],
            math.prod(entry["shape"]),
            data_start + entry["data_offsets"][0],
        ).reshape(entry["shape"])
        for key, entry in header.items()
    }
