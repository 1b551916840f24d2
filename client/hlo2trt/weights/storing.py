"""Writes a bundle's weights file, one tensor at a time."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from hlo2trt.errors import InvalidBundleError
from hlo2trt.manifest import WeightTensor
from hlo2trt.weights import safetensors
from hlo2trt.weights.files import Array


def write(
    file: IO[bytes], tensors: Sequence[WeightTensor], make: Callable[[WeightTensor], Array]
) -> tuple[str, int]:
    """Gives the file's digest and length."""
    digest, length = hashlib.sha256(), 0
    with ThreadPoolExecutor(1) as aside:
        for piece in _pieces(tensors, make):
            hashed = aside.submit(digest.update, piece)
            length += file.write(piece)
            hashed.result()
    return digest.hexdigest(), length


def _pieces(
    tensors: Sequence[WeightTensor], make: Callable[[WeightTensor], Array]
) -> Iterator[bytes | memoryview]:
    yield safetensors.header({each.name: (each.dtype, each.shape) for each in tensors})
    for each in tensors:
        array = make(each)
        if (array.dtype.name, [*array.shape]) != (each.dtype, each.shape):
            raise InvalidBundleError(f"The recipe of {each.name} does not give its type and shape.")
        yield safetensors.content(array)


def digest_of(array: Array) -> str:
    return hashlib.sha256(safetensors.content(array)).hexdigest()
