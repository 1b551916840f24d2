"""Generated modules of any length. Each function returns one with about `ops` ops, as text."""

import itertools
from collections.abc import Callable

_X, _ROW, _SCORES = "tensor<?x?x16xf32>", "tensor<?x?xf32>", "tensor<?x?x?xf32>"
_F, _I, _SIZE, _MATRIX = "tensor<f32>", "tensor<i32>", "tensor<1xi32>", "tensor<16x16xf32>"


class _Text:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def __call__(self, op: str) -> str:
        """Appends a StableHLO op, and returns its result."""
        self.lines.append(f"  %{len(self.lines)} = stablehlo.{op}\n")
        return f"%{len(self.lines) - 1}"

    def repeat(self, block: Callable[[str], str], type: str, ops: int, more: str = "") -> str:
        """`more` follows the type of the first argument."""
        x = "%x"
        while len(self.lines) < ops:
            x = block(x)
        body = f"{''.join(self.lines)}  return {x} : {type}"
        return f"func.func @main(%x: {type} {more}) -> {type} {{\n{body}\n}}\n"

    def constant(self, type: str) -> str:
        """Unlike every other, so that no two blocks can be merged."""
        return self(f"constant dense<{0.5 + len(self.lines) * 1e-6:.6f}> : {type}")


def chain(ops: int) -> str:
    """Every op reads the one before it, so the graph is as deep as it is long."""
    op, type = _Text(), "tensor<8xf32>"

    def block(x: str) -> str:
        x = op(f"multiply {x}, {op.constant(type)} : {type}")
        return op(f"sine {op(f'tanh {x} : {type}')} : {type}")

    return op.repeat(block, type, ops)


def concatenations(ops: int) -> str:
    """Two tensors of different dynamic lengths take turns to be appended to a third."""
    op, type = _Text(), "tensor<?x8xf32>"
    parts = itertools.cycle(["%y", "%x"])

    def block(x: str) -> str:
        return op(f"concatenate {x}, {next(parts)}, dim = 0 : ({type}, {type}) -> {type}")

    bounds = "min = [1, 8], opt = [2, 8], max = [8, 8]"
    profile = f"{{tensorrt.shape_profile = #tensorrt.shape_profile<{bounds}>}}"
    return op.repeat(block, type, ops, f"{profile}, %y: {type} {profile}")


def fallbacks(ops: int) -> str:
    """Dense layers, with a pair of Fourier transforms, to be sent to XLA, in every 50 ops."""
    op, real, spectrum = _Text(), _MATRIX, "tensor<16x9xcomplex<f32>>"

    def block(x: str) -> str:
        for _ in range(16):
            x = op(f"dot {x}, {op.constant(real)} : ({real}, {real}) -> {real}")
            x = op(f"tanh {x} : {real}")
        x = op(f"fft {x}, type = RFFT, length = [16] : ({real}) -> {spectrum}")
        return op(f"fft {x}, type = IRFFT, length = [16] : ({spectrum}) -> {real}")

    return op.repeat(block, real, ops)


def transformer(ops: int) -> str:
    """Norm, attention and a gated layer over any batch and length, each reading its sizes anew."""
    op = _Text()

    def shape(x: str, last: int | None) -> str:
        sizes = [op(f"get_dimension_size {x}, dim = {d} : ({_X}) -> {_I}") for d in (0, 1)]
        batch, length = (op(f"reshape {size} : ({_I}) -> {_SIZE}") for size in sizes)
        width = op(f"constant dense<{last}> : {_SIZE}") if last else length
        types = f"({_SIZE}, {_SIZE}, {_SIZE}) -> tensor<3xi32>"
        return op(f"concatenate {batch}, {length}, {width}, dim = 0 : {types}")

    def spread(x: str, source: str, sizes: str, type: str) -> str:
        dims = [0, 1] if source == _ROW else []
        types = f"({source}, tensor<3xi32>) -> {type}"
        return op(f"dynamic_broadcast_in_dim {x}, {sizes}, dims = {dims} : {types}")

    def filled(number: float, sizes: str) -> str:
        return spread(op(f"constant dense<{number:e}> : {_F}"), _F, sizes, _X)

    def across(how: str, x: str, sizes: str, type: str) -> str:
        start = op(f"constant dense<{'0.0' if how == 'add' else '0xFF800000'}> : {_F}")
        applies = f"applies stablehlo.{how} across dimensions = [2]"
        row = op(f"reduce({x} init: {start}) {applies} : ({type}, {_F}) -> {_ROW}")
        return spread(row, _ROW, sizes, type)

    def norm(x: str) -> str:
        sizes = shape(x, 16)

        def mean(x: str) -> str:
            return op(f"divide {across('add', x, sizes, _X)}, {filled(16, sizes)} : {_X}")

        x = op(f"subtract {x}, {mean(x)} : {_X}")
        variance = op(f"add {mean(op(f'multiply {x}, {x} : {_X}'))}, {filled(1e-5, sizes)} : {_X}")
        return op(f"multiply {x}, {op(f'rsqrt {variance} : {_X}')} : {_X}")

    def dense(x: str) -> str:
        types = f"({_X}, {_MATRIX}) -> {_X}"
        return op(
            f"dot_general {x}, {op.constant(_MATRIX)}, contracting_dims = [2] x [0] : {types}"
        )

    def attention(x: str) -> str:
        sizes, dims = shape(x, None), "batching_dims = [0] x [0], contracting_dims = [2] x"
        s = op(f"dot_general {dense(x)}, {dense(x)}, {dims} [2] : ({_X}, {_X}) -> {_SCORES}")
        s = op(f"subtract {s}, {across('maximum', s, sizes, _SCORES)} : {_SCORES}")
        s = op(f"exponential {s} : {_SCORES}")
        s = op(f"divide {s}, {across('add', s, sizes, _SCORES)} : {_SCORES}")
        return op(f"dot_general {s}, {dense(x)}, {dims} [1] : ({_SCORES}, {_X}) -> {_X}")

    def block(x: str) -> str:
        x = op(f"add {x}, {dense(attention(norm(x)))} : {_X}")
        hidden = dense(norm(x))
        hidden = op(f"multiply {hidden}, {op(f'logistic {hidden} : {_X}')} : {_X}")
        return op(f"add {x}, {dense(hidden)} : {_X}")

    bounds = "min = [1, 2, 16], opt = [2, 64, 16], max = [8, 256, 16]"
    profile = f"{{tensorrt.shape_profile = #tensorrt.shape_profile<{bounds}>}}"
    return op.repeat(block, _X, ops, profile)
