"""Layers that read or write where a tensor of indices says."""

import numpy as np

from hlo2trt_conversions.simulator.layers.registry import simulates
from hlo2trt_conversions.simulator.nodes import Node, SimulationError
from hlo2trt_conversions.simulator.numerics import Array, Kernel, garbage


def _grid(shape: tuple[int, ...]) -> list[Array]:
    return list(np.indices(shape, sparse=True))


def _element_coordinates(indices: Array, axis: int) -> list[Array]:
    coordinates = _grid(indices.shape)
    coordinates[axis] = indices
    return coordinates


def _nd_coordinates(indices: Array, batch: int = 0) -> list[Array]:
    return _grid(indices.shape[:-1])[:batch] + list(np.moveaxis(indices, -1, 0))


def _within(positions: Array, size: int) -> bool:
    if positions.size == 1:  # The usual case in a loop, where a reduction's overhead counts.
        return bool(0 <= positions.item() < size)
    return not positions.size or bool(positions.min() >= 0 and positions.max() < size)


def _read(data: Array, coordinates: list[Array], dynamic: list[bool]) -> Array:
    """Zero past the ends. A negative index counts from the end, or is undefined if that moves."""
    if all(map(_within, coordinates, data.shape)):
        return data[tuple(coordinates)]
    coordinates = list(np.broadcast_arrays(*coordinates))
    inside, undefined = np.ones(coordinates[0].shape, bool), np.zeros(coordinates[0].shape, bool)
    for positions, size, is_dynamic in zip(coordinates, data.shape, dynamic):
        inside &= (positions >= -size) & (positions < size)
        undefined |= (positions < 0) & is_dynamic
    result = np.zeros(inside.shape + data.shape[len(coordinates) :], data.dtype)
    result[inside] = data[tuple(positions[inside] for positions in coordinates)]
    result[undefined] = garbage(data.dtype)
    return result


@simulates("GATHER")
def gather(node: Node) -> Kernel:
    mode, axis, batch = node.layer.mode.name, node.layer.axis, node.layer.num_elementwise_dims
    declared = node.operand(0).shape
    dynamic = [True] * 8 if declared is None else [size < 0 for size in declared]
    if mode == "ELEMENT":
        return lambda data, indices: _read(data, _element_coordinates(indices, axis), dynamic)
    if mode == "ND":
        return lambda data, indices: _read(data, _nd_coordinates(indices, batch), dynamic)

    def along_axis(data: Array, indices: Array, axis: int, is_dynamic: bool) -> Array:
        if _within(indices, data.shape[axis]):
            return data.take(indices, axis)
        found = _read(np.moveaxis(data, axis, 0), [indices], [is_dynamic])
        return np.moveaxis(found, range(indices.ndim), range(axis, axis + indices.ndim))

    def run(data: Array, indices: Array) -> Array:
        if not batch:
            return along_axis(data, indices, axis, dynamic[axis])
        count = np.broadcast_shapes(data.shape[:1], indices.shape[:1])
        pairs = zip(*(np.broadcast_to(each, count + each.shape[1:]) for each in (data, indices)))
        return np.stack([along_axis(row, picks, axis - 1, dynamic[axis]) for row, picks in pairs])

    return run


@simulates("KV_CACHE_UPDATE")
def kv_cache_update(node: Node) -> Kernel:
    if node.input(3) or node.layer.cache_mode.name != "LINEAR":
        raise SimulationError("only linear updates in the padded form are simulated")
    if node.operand(0).producer:
        raise SimulationError("its cache is no input of the network")

    def run(cache: Array, update: Array, starts: Array, *_: None) -> Array:
        result, count = cache.copy(), update.shape[2]
        for row, start in zip(range(len(cache)), starts.tolist(), strict=True):
            if not 0 <= start <= cache.shape[2] - count:
                raise SimulationError(f"it writes {count} of {cache.shape[2]} positions at {start}")
            result[row, :, start : start + count] = update[row]
        return result

    return run


@simulates("SCATTER")
def scatter(node: Node) -> Kernel:
    by_element, axis = node.layer.mode.name == "ELEMENT", node.layer.axis

    def run(data: Array, indices: Array, updates: Array) -> Array:
        if not updates.size:
            return data
        places = _element_coordinates(indices, axis) if by_element else _nd_coordinates(indices)
        wanted = indices.shape if by_element else indices.shape[:-1] + data.shape[len(places) :]
        if updates.shape != wanted:
            raise SimulationError(f"its updates are {list(updates.shape)}, not {list(wanted)}")
        if not all(map(_within, places, data.shape)):
            raise SimulationError("an index is out of range, for which TensorRT promises nothing")
        flat = np.ravel_multi_index(places, data.shape[: len(places)])
        if flat.size > 1 and np.unique(flat).size < flat.size:
            raise SimulationError("an index is repeated, for which TensorRT promises nothing")
        result = data.copy()
        result[tuple(places)] = updates
        return result

    return run


@simulates("ONE_HOT")
def one_hot(node: Node) -> Kernel:
    axis = node.layer.axis

    def run(indices: Array, values: Array, depth: Array) -> Array:
        classes = depth.item()
        hot = np.where(indices < 0, indices + classes, indices)[..., None] == np.arange(classes)
        return np.asarray(np.moveaxis(np.where(hot, values[1], values[0]), -1, axis))

    return run
