"""A thin typed layer over INetworkDefinition. It owns the weight buffers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from hlo2trt_conversions.network.backends import Backend
from hlo2trt_conversions.network.sizes import Sizes
from hlo2trt_conversions.network.tensors import (
    TRT_NAMES,
    ITensor,
    Refusal,
    Shuffle,
    Tensor,
    carrier,
)
from hlo2trt_plan.graph.types import BF16, F4, F8, F32, I4, I32, LARGEST_RANK, U8, Array, DType
from hlo2trt_plan.sizes.expressions import Dim, Shape, bounds, product, static

_FEWEST_ALIGNED = 256


@dataclass
class _Branch:
    conditional: Any = None
    made: dict[Hashable, ITensor] = field(default_factory=dict)


class Network:
    def __init__(
        self, backend: Backend, read_size: Callable[[Dim], tuple[Tensor, int | None, int] | None]
    ) -> None:
        self.backend, self.trt = backend, backend.trt
        self.definition = backend.new_network()
        self.weights: dict[str, Array] = {}
        """Those that TensorRT does not give back, for the simulator."""
        self.matrices: set[int] = set()
        """The addresses of the constants that products read."""
        self.pads_weights = True
        """Not if they are to be refitted, with arrays of the module's own sizes."""
        self.copies_loop_starts = False
        """The builder fails on some networks of several loops unless each starts from copies."""
        self.in_place: Container[object] = ()
        """The results that may be written over an input."""
        self.overwriting: set[object] = set()
        """Those that are."""
        self.label = ""
        """What new layers are named after."""
        self.running: Tensor | None = None
        """The predicate of the innermost loop."""
        self.sizes = Sizes(self, read_size)
        self._buffers: list[object] = []  # TensorRT neither copies weights nor keeps them alive
        self._aligned: dict[Hashable, tuple[Array, Array]] = {}
        self._widened: dict[ITensor, bool] = {}
        """What has been cast to f32, and whether that cast has to stay the only one."""
        self._branches = [_Branch()]
        self._numbers = itertools.count()
        self._names: set[str] = set()

    def type(self, dtype: DType) -> Any:
        return getattr(self.trt.DataType, TRT_NAMES[dtype])

    def layer_type(self, index: int) -> Any:
        """Pooling and activation layers shadow `type` with one of their own."""
        return self.trt.ILayer.type.fget(self.definition.get_layer(index))

    def layer(
        self,
        kind: str,
        *arguments: Any,
        inputs: Mapping[int, Any] = {},
        name: str | None = None,
        **settings: Any,
    ) -> Any:
        """Calls `add_<kind>`, then sets further inputs and attributes."""
        layer = getattr(self.definition, f"add_{kind}")(*map(self._resolved, arguments))
        if layer is None:
            raise Refusal(f"TensorRT rejects its {kind} layer: {self.backend.take_errors()}")
        for setting, value in settings.items():
            setattr(layer, setting, self._resolved(value))
        for index, tensor in inputs.items():
            layer.set_input(index, self._resolved(tensor))
        layer.name = name or f"{self.label} #{next(self._numbers)}"
        _ = layer.get_output(0).dtype  # without this read, types are not inferred through loops
        return layer

    def add(self, kind: str, *arguments: Any, **settings: Any) -> ITensor:
        return self.layer(kind, *arguments, **settings).get_output(0)

    def binary(self, operation: str, a: Any, b: Any) -> ITensor:
        return self.add("elementwise", a, b, getattr(self.trt.ElementWiseOperation, operation))

    def unary(self, operation: str, x: Any) -> ITensor:
        return self.add("unary", x, getattr(self.trt.UnaryOperation, operation))

    def cast(self, x: ITensor, dtype: DType) -> ITensor:
        if x.dtype == self.type(dtype):
            return x
        if dtype == F32:
            x = self.binary("MIN", x, x) if self._widened.get(x) else x
            self._widened[x] = False
        return self.add("cast", x, self.type(dtype))

    def widened_alone(self, x: ITensor, *, hidden: bool) -> ITensor:
        """An f32 cast that the builder cannot merge or move: min and max of (x, x) hide x."""
        if hidden:
            self._widened.setdefault(x, False)
        while x in self._widened:
            x = self.once((x, "hidden"), partial(self.binary, "MAX", x, x))
        self._widened[x] = True
        return self.add("cast", x, self.type(F32))

    def as_size(self, x: Tensor) -> Tensor:
        """The builder traces a size back to the inputs, and fails, unless it meets a top-k."""

        def make() -> ITensor:
            column = self.cast(self.get(self.reshaped(x, (product(x.shape), 1))), I32)
            return self.add("topk", column, self.trt.TopKOperation.MAX, 1, 0b10)

        return self.tensor(self.once((x, "size"), make), (product(x.shape), 1), I32)

    def tensor(self, made: ITensor, shape: Shape, dtype: DType) -> Tensor:
        return Tensor(shape, dtype, made, depth=len(self._branches) - 1)

    def _resolved(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [*map(self._resolved, argument)]
        return self.get(argument) if isinstance(argument, Tensor) else argument

    def get(self, x: Tensor) -> ITensor:
        """The tensor in its carrier type, usable in the current branch."""
        return self.once(x, lambda: self.cast(self._made(x), carrier(x.dtype)))

    def stored(self, x: Tensor) -> ITensor:
        """The tensor in its own narrow type, which only quantization and outputs can take."""
        if x.array is not None:
            return self.once((x, "stored"), lambda: self.constant(np.asarray(x.array), x.name))
        return self.cast(self._made(x), x.dtype)

    def once(self, key: Hashable, make: Callable[[], ITensor]) -> ITensor:
        """Two branches may not share a layer, so each makes its own."""
        made = self._branches[-1].made
        if key not in made:
            made[key] = make()
        return made[key]

    def _made(self, x: Tensor) -> ITensor:
        if x.made is not None:
            made = x.made
            for branch in self._branches[x.depth + 1 :]:
                if (x, "input") not in branch.made:
                    made = self.cast(made, I32) if x.dtype == U8 else made  # u8 is for I/O alone
                    branch.made[x, "input"] = branch.conditional.add_input(made).get_output(0)
                made = branch.made[x, "input"]
            return made
        if x.array is not None:
            return self.constant(x.array.astype(carrier(x.dtype), copy=False), x.name)
        return x.make() if x.make else self._shuffled(x.shuffle or Shuffle(x))

    @contextmanager
    def branch(self, conditional: Any) -> Iterator[None]:
        self._branches.append(_Branch(conditional))
        try:
            yield
        finally:
            self._branches.pop()

    def unique(self, name: str | None) -> str:
        """A layer name that stays the same from build to build, for refitting."""
        name = (
            name
            if name and name not in self._names
            else f"{name or 'constant'} #{len(self._names)}"
        )
        self._names.add(name)
        return name

    def buffer(self, array: Array, name: str) -> Any:
        array = np.require(array, requirements=["C", "A"])
        if array.dtype in (BF16, F4, F8, F32, I4):
            self.weights[name] = array
        data = array
        if array.dtype in (I4, F4):
            nibbles = np.resize(array.view(np.uint8).ravel() & 15, array.size + array.size % 2)
            data = nibbles[::2] | nibbles[1::2] << 4
        self._buffers.append(data)
        return self.trt.Weights(self.type(array.dtype), data.ctypes.data, array.size)

    def keep(self, *objects: object) -> None:
        """Alive for as long as the network is."""
        self._buffers += objects

    def constant(self, array: Array, name: str | None = None) -> ITensor:
        def make() -> ITensor:
            unique = self.unique(name)
            return self.add("constant", array.shape, self.buffer(array, unique), name=unique)

        if array.size > 64:
            return make()
        return self.once((array.dtype, array.shape, array.tobytes()), make)

    def aligned(self, rows: Array) -> Array:
        """A long matrix's odd number of rows, made a multiple of 8 with zeros.

        The builder would pad it too, but then cut the result in a kernel of its own.
        """
        if len(rows) % 2 == 0 or len(rows) < _FEWEST_ALIGNED or not self.pads_weights:
            return rows
        key = rows.ctypes.data, rows.shape, rows.strides
        if key not in self._aligned:
            self._aligned[key] = rows, np.pad(rows, ((0, -len(rows) % 8), (0, 0)))
        return self._aligned[key][1]

    def transposed(self, x: Tensor, order: Sequence[int]) -> Tensor:
        done, order = x.shuffle or Shuffle(x), tuple(order)
        if done.shape is None:
            first = tuple(done.first[axis] for axis in order) if done.first else order
            if first == tuple(range(x.rank)):
                return done.source
            shuffle = Shuffle(done.source, first)
        else:
            second = tuple(done.second[axis] for axis in order) if done.second else order
            shuffle = Shuffle(done.source, done.first, done.shape, second)
        return Tensor(tuple(x.shape[axis] for axis in order), x.dtype, shuffle=shuffle)

    def reshaped(self, x: Tensor, shape: Shape) -> Tensor:
        if shape == x.shape:
            return x
        if x.array is not None and x.rank > LARGEST_RANK:
            return Tensor(shape, x.dtype, array=x.array.reshape(static(shape) or ()), name=x.name)
        done = x.shuffle if x.shuffle and not x.shuffle.second else Shuffle(x)
        return Tensor(shape, x.dtype, shuffle=Shuffle(done.source, done.first, shape))

    def _shuffled(self, shuffle: Shuffle) -> ITensor:
        source, shape = shuffle.source, shuffle.shape
        orders = {"first_transpose": shuffle.first, "second_transpose": shuffle.second}
        settings: dict[str, Any] = {name: order for name, order in orders.items() if order}
        if shape is not None:
            before = [source.shape[axis] for axis in shuffle.first or range(source.rank)]
            if (dims := _with_placeholders(before, shape)) is not None:
                settings |= {"reshape_dims": dims, "zero_is_placeholder": 0 not in shape}
            else:
                settings |= {"inputs": {1: self.sizes.vector(shape)}, "zero_is_placeholder": False}
        return self.add("shuffle", source, **settings)

    def slice(
        self, x: Any, starts: Shape, shape: Shape, strides: Shape, **settings: Any
    ) -> ITensor:
        given = {1: starts, 2: shape, 3: strides}
        fixed = [static(sizes) or (1,) * len(shape) for sizes in given.values()]
        inputs = {at: self.sizes.vector(sizes) for at, sizes in given.items() if not static(sizes)}
        return self.add("slice", x, *fixed, inputs=inputs | settings.pop("inputs", {}), **settings)


def _with_placeholders(before: Sequence[Dim], shape: Shape) -> tuple[int, ...] | None:
    """Spares a shape tensor: 0 copies the input's size on that axis, and -1 takes what is left."""
    if (numbers := static(shape)) is not None or 0 in shape:
        return numbers
    dims = tuple(
        size if isinstance(size, int) else 0 if [size] == before[axis : axis + 1] else -1
        for axis, size in enumerate(shape)
    )
    others = product(size for size, dim in zip(shape, dims) if dim != -1)
    return dims if dims.count(-1) <= (bounds(others).lo > 0) else None
