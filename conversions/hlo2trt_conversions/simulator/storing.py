"""A network as JSON, so that it can be simulated later, with neither its module nor TensorRT."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from hlo2trt.errors import InvalidBundleError
from hlo2trt_conversions.simulator.machine import Machine
from hlo2trt_conversions.simulator.nodes import Definition, Node, Tensor, linked

_REPLACED_BY_INPUT = {
    "FILL": {"shape": 0, "alpha": 1, "beta": 2},
    "SLICE": {"start": 1, "shape": 2, "stride": 3, "axes": 5},
    "SHUFFLE": {"reshape_dims": 1},
    "TOPK": {"k": 1},
}
"""TensorRT warns if these are read then."""
_UNTOLD = {"metadata", "num_inputs", "num_outputs", "num_ranks", "precision", "precision_is_set"}


def stored(definition: Definition) -> bytes:
    tensors = dict.fromkeys([*definition.inputs, *(x for n in definition.nodes for x in n.outputs)])
    numbers = {tensor: number for number, tensor in enumerate(tensors)}
    document = {
        "tensors": [_tensor(x, x in definition.inputs or x in definition.outputs) for x in tensors],
        "inputs": [numbers[x] for x in definition.inputs],
        "outputs": [numbers[x] for x in definition.outputs],
        "layers": [
            {
                "kind": node.kind,
                "inputs": [x and numbers[x] for x in node.inputs],
                "outputs": [numbers[x] for x in node.outputs],
                "attributes": dict(_attributes(node, node.layer)),
            }
            for node in definition.nodes
        ],
    }
    return json.dumps(document, separators=(",", ":")).encode()


def _tensor(tensor: Tensor, is_bound: bool) -> dict[str, Any]:
    told = {"dtype": tensor.handle.dtype.name, "shape": tensor.shape}
    if not is_bound:
        return told
    axes = range(0 if tensor.producer else len(tensor.shape or ()))
    return told | {"name": tensor.name, "axes": [*map(tensor.handle.get_dimension_name, axes)]}


def _attributes(node: Node, owner: Any) -> Iterator[tuple[str, Any]]:
    replaced = _REPLACED_BY_INPUT.get(node.kind, {})
    for name in dir(type(owner)):
        if isinstance(getattr(type(owner), name), property) and name not in _UNTOLD:
            with suppress(ValueError, RuntimeError, TypeError):  # an unset one may raise
                is_replaced = name in replaced and node.input(replaced[name])
                yield name, None if is_replaced else _plain(node, name, getattr(owner, name))


def _plain(node: Node, name: str, value: Any) -> Any:
    kind = type(value).__name__
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if kind in ("Weights", "ndarray"):
        array = node.weights(name, node.layer.name + f"/{name}" * (name != "weights"))
        return {"dtype": array.dtype.name, "data": base64.b64encode(array.tobytes()).decode()}
    if kind == "IAttention":
        return dict(_attributes(node, value))
    if kind in ("ILoop", "IIfConditional"):
        return {"construct": value.name}
    return {"name": value.name} if hasattr(value, "name") else [*value]


class _Record:
    """Answers for one of TensorRT's objects."""

    def __init__(self, /, **attributes: Any) -> None:
        vars(self).update(attributes)


def restored(content: bytes) -> Machine:
    constructs: dict[str, _Record] = {}

    def revived(value: Any) -> Any:
        match value:
            case {"dtype": str(dtype), "data": str(data)}:
                return np.frombuffer(base64.b64decode(data), dtype)
            case {"construct": str(name)}:
                return constructs.setdefault(name, _Record(name=name))
            case dict():
                return _Record(**{name: revived(inner) for name, inner in value.items()})
        return value

    def tensor(number: int, told: dict[str, Any]) -> Tensor:
        names = told.get("axes", [])
        handle = _Record(
            dtype=_Record(name=told["dtype"]),
            shape=told["shape"],
            get_dimension_name=names.__getitem__,
        )
        return Tensor(told.get("name", f"tensor {number}"), handle)

    try:
        document = json.loads(content)
        tensors = [tensor(*pair) for pair in enumerate(document["tensors"])]
        nodes = [
            linked(
                Node(
                    index,
                    layer["kind"],
                    revived(layer["attributes"]),
                    [None if at is None else tensors[at] for at in layer["inputs"]],
                    [tensors[at] for at in layer["outputs"]],
                    {},
                )
            )
            for index, layer in enumerate(document["layers"])
        ]
        inputs, outputs = ([tensors[at] for at in document[x]] for x in ("inputs", "outputs"))
        return Machine(Definition(inputs, outputs, nodes))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InvalidBundleError(f"A stored network cannot be read: {error!r}.") from error
