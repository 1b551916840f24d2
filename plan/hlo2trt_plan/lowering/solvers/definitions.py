"""Each solver's op in plain ones: for an engine, and for XLA where it lacks the library."""

from collections.abc import Sequence

from hlo2trt.errors import UnsupportedError
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F32, HALVES
from hlo2trt_plan.lowering.solvers import householder, jacobi, triangular
from hlo2trt_plan.lowering.solvers import matrices as m
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import bounds, minimum, product, static

SOLVERS, WHERE_XLA_HAS_NONE = Rules(), Rules()
KINDS = o.Cholesky, o.TriangularSolve, o.CustomCall
SIGNS_MAY_DIFFER = (
    "Eigenvectors and singular vectors are found by rotations, so their signs, and those of "
    "equal values, may differ from LAPACK's."
)
_MOST_STEPS = 1024


def obstacle(op: Op) -> str | None:
    """Why the op has no definition, as a clause."""
    routine = op.kind.routine if isinstance(op.kind, o.CustomCall) else o.Routine("potrf")
    if not routine:
        return "only its own library computes it"
    sizes = op.operands[0].shape[-1 if routine.name == "permutation" else -2 :]
    steps = bounds(minimum(sizes[0], sizes[-1])).hi
    if routine.name not in ("syevd", "gesvd"):
        too_many = steps > _MOST_STEPS
        return f"it is solved a row at a time, so only up to {_MOST_STEPS} rows" * too_many or None
    if not static(sizes) or not 0 < steps <= jacobi.LARGEST:
        return f"it is solved by rotations, so only at fixed sizes of up to {jacobi.LARGEST}"
    return None


def is_spelt_out(op: Op[o.CustomCall]) -> bool:
    """Whether the fallback has its definition in its place. Every JAX has LAPACK, and no more."""
    return (op.kind.is_narrowed or not op.kind.target.startswith("lapack_")) and not obstacle(op)


@WHERE_XLA_HAS_NONE.on(o.CustomCall)
def spelt_out(op: Op[o.CustomCall], *operands: Value) -> Sequence[Value] | None:
    return solved(op, *operands) if is_spelt_out(op) else None


@SOLVERS.on(*KINDS)
def solved(op: Op, *operands: Value) -> Sequence[Value]:
    if reason := obstacle(op):
        raise UnsupportedError(reason)
    wide = [emit.convert(x, F32) if x.dtype in HALVES else x for x in operands]
    if isinstance(op.kind, o.Cholesky):
        found = [triangular.cholesky(wide[0], lower=op.kind.lower)]
    elif isinstance(op.kind, o.TriangularSolve):
        found = [triangular.solve(op.kind, *wide)]
    else:
        assert isinstance(op.kind, o.CustomCall) and op.kind.routine
        found = _of_routine(op.kind.routine, op.results, *wide)
    return [emit.convert(emit.reshape(x, y.shape), y.dtype) for x, y in zip(found, op.results)]


def _of_routine(
    routine: o.Routine, results: Sequence[Value], a: Value, *others: Value
) -> list[Value]:
    """With one batch axis. Operands that only give the results' shapes come last."""
    if routine.name == "permutation":
        pivots = emit.reshape(a, (product(a.shape[:-1]), a.shape[-1]))
        return [triangular.permutation(pivots, results[0].shape[-1])]
    rank, count = a.rank, product(a.shape[:-2])

    def matrix(x: Value) -> Value:
        return emit.reshape(x, (count, *(1, *x.shape[rank - 2 :])[-2:]))

    match routine.name:
        case "potrf":
            return [*triangular.cholesky_in_place(matrix(a), lower=routine.lower)]
        case "getrf":
            return triangular.lu(matrix(a))
        case "trsm":
            form = o.TriangularSolve(routine.left, routine.lower, routine.unit, routine.transpose)
            return [triangular.solve(form, matrix(a), matrix(others[0]))]
        case "geqrf":
            return householder.factored(matrix(a))
        case "orgqr":
            return [householder.basis(matrix(a), matrix(others[0]), a.shape[-1])]
        case "ormqr":
            x, adjoint = matrix(others[1]), (routine.transpose == "ADJOINT") == routine.left
            x = x if routine.left else m.adjoint(x)
            x = householder.applied(matrix(a), matrix(others[0]), x, adjoint=adjoint)
            return [x if routine.left else m.adjoint(x)]
        case "syevd":
            active.get().depart(SIGNS_MAY_DIFFER)
            return jacobi.eigen(matrix(a), lower=routine.lower)
    return [a, *_singular(routine.vectors, results[2:4], matrix(a))]


def _singular(vectors: str, wanted: Sequence[Value], a: Value) -> list[Value]:
    if vectors == "none":
        values, _, _, info = jacobi.singular(a, *[minimum(*a.shape[1:])] * 2)
        return [values, *(emit.full(x.shape, 0, x.dtype) for x in wanted), info]
    active.get().depart(SIGNS_MAY_DIFFER)
    names = vectors.split(", ")
    counts = {name[0]: x.shape[-2 if name == "vt" else -1] for name, x in zip(names, wanted)}
    values, u, v, info = jacobi.singular(a, counts["u"], counts["v"])
    found = {"u": u, "v": v, "vt": m.adjoint(v)}
    return [values, *(found[name] for name in names), info]
