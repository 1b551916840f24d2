"""Finds the weights that must be built into the engines with the codes that they scale."""

from collections.abc import Sequence

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Module
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.graph.types import is_integer
from hlo2trt_plan.precision.quantized.unpacking import ops_behind
from hlo2trt_plan.program import Program
from hlo2trt_plan.sharing.uses import LARGEST_KEPT


def fix_scales(modules: Sequence[Module], programs: Sequence[Program]) -> bool:
    """Makes constants of them, and tells whether there were any: then plan again.

    int4 and packed weights stay in the engines, and fuse only if their scales are constants too.
    """
    products = (op for each in programs for op in each.graph.body.walk() if op.is_a(o.MatMul))
    keys = set[str]()
    for ops in (ops_behind(x, o.Weight) or () for op in products for x in op.operands):
        if any(map(_holds_codes, ops)) and not any(op.is_a(o.Gather) for op in ops):
            keys.update(op.kind.key for op in ops if isinstance(op.kind, o.Weight))
    for module in modules:
        module.opaque = {at for at in module.opaque if module.keys[at] not in keys}
    return bool(keys)


def _holds_codes(op: Op) -> bool:
    array = op.result.array
    is_matrix = array is not None and array.size > max(LARGEST_KEPT, *array.shape, 0)
    return is_matrix and is_integer(op.result.dtype)
