"""The digest of a model's weights, which a build and a swap must agree on."""

import hashlib
from collections.abc import Iterable

from hlo2trt.weights import safetensors
from hlo2trt.weights.files import Array


def is_one_value(array: Array) -> bool:
    return array.size == 1 or (array.size > 1 and not any(array.strides))


def of_array(array: Array) -> str:
    """Without the shape, which is the module's: a repeated value's may follow the batch size."""
    digest = hashlib.sha256(f"{array.dtype.name}:".encode())
    digest.update(safetensors.content(array.flat[:1] if is_one_value(array) else array))
    return digest.hexdigest()


def joined(digests: Iterable[str | None]) -> str | None:
    """Of those that there are, in their order."""
    text = " ".join(filter(None, digests))
    return hashlib.sha256(text.encode()).hexdigest() if text else None
