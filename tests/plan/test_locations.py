"""Which source line an op is given."""

import inspect
import io

import jax
import jax.numpy as jnp
import pytest
from jax.interpreters import mlir
from jaxlib.mlir import ir

from hlo2trt.errors import UnsupportedError
from hlo2trt_conversions.driver import compiler
from hlo2trt_plan.pipeline import optimise
from hlo2trt_plan.precision.keeping import names_op
from tests.harness import export, normal, plan_of, read

SITE = "/usr/lib/python3.12/site-packages"
OF_JAX = f'"{SITE}/jax/_src/numpy/fft.py":90:1'


def line_of(function, words):
    lines, first = inspect.getsourcelines(function)
    return first + next(k for k, line in enumerate(lines) if words in line)


def reasons(module, **options):
    plan = compiler.dry_run(read(module, **options))
    return [reason for segment in plan.segments for reason in segment.reasons]


@jax.jit
def spectrum(x):
    return abs(jnp.fft.fft(x))


def model(x):
    first = spectrum(x)
    second = spectrum(first + 1)
    third = jnp.fft.fft(second).real
    return jnp.fft.fft(third * 2).real


def bytecode(exported):
    with mlir.make_ir_context():
        ir.Module.parse(exported.mlir_module()).operation.write_bytecode(file := io.BytesIO())
    return file.getvalue()


FORMS = {
    "text": lambda exported: exported.mlir_module(),
    "bytecode": bytecode,
    "portable artifact": lambda exported: exported.mlir_module_serialized,
    "jax.export": lambda exported: bytes(exported.serialize()),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_call_of_a_private_function_has_the_users_own_line(form):
    found = reasons(FORMS[form](export(model, normal(8))), force_fallback=["fft"])
    found = [reason for reason in found if reason.op == "stablehlo.fft"]
    inner = line_of(spectrum, "fft")
    assert {reason.file for reason in found} == {__file__}
    assert [x.line for x in found] == [
        inner,
        inner,
        line_of(model, "third ="),
        line_of(model, "* 2"),
    ]
    callers = [reason.stack[1].split(":")[1] for reason in found[:2]]
    assert callers == [str(line_of(model, "first =")), str(line_of(model, "second ="))]


@pytest.mark.parametrize(
    ("solver", "target"), [(jnp.linalg.eigh, "syevd"), (jnp.linalg.qr, "geqrf")]
)
def test_a_solver_is_named_by_its_target_in_the_plan_and_in_a_refusal(solver, target):
    def solve(x):
        return solver(x)[1]

    text, line = export(solve, normal(4, 4)).mlir_module(), line_of(solve, "return")
    ops = plan_of(text, force_fallback=["custom_call"]).segments
    op = next(op for segment in ops for op in segment.ops if op.target)
    assert (op.file, op.line, op.target) == (__file__, line, f"cusolver_{target}_ffi")
    with pytest.raises(
        UnsupportedError, match=rf"py:{line}:\d+: \S+ @cusolver_{target}_ffi cannot"
    ):
        plan_of(text, force_fallback=["custom_call"], fallback=False)


def test_an_unknown_foreign_call_is_refused_at_the_users_line():
    def foreign(x):
        return jax.jit(jax.ffi.ffi_call("my_kernel", x))(x)

    text = jax.jit(foreign).lower(normal(4)).as_text(debug_info=True)
    with pytest.raises(UnsupportedError, match="@my_kernel") as refused:
        plan_of(text)
    (cause,) = refused.value.causes
    assert (cause.file, cause.line) == (__file__, line_of(foreign, "return"))


def twice(inner, first='"model.py":10:3', second='"model.py":20:3', aliases=""):
    """An op at `inner`, in a function that is called and then is a composite's."""
    inner, first, second = (f" loc({x})" if x else "" for x in (inner, first, second))
    one = "(tensor<4xf32>) -> tensor<4xf32>"
    return f"""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
      %y = call @f(%x) : {one}{first}
      %z = stablehlo.composite "my.wave" %y {{decomposition = @f}} : {one}{second}
      return %z : tensor<4xf32>
    }}
    func.func private @f(%x: tensor<4xf32>) -> tensor<4xf32> {{
      %y = stablehlo.sine %x : tensor<4xf32>{inner}
      return %y : tensor<4xf32>
    }}\n{aliases}"""


CALLS, OWN, IN_MODULE = ["model.py:10", "model.py:20"], ["layers.py:5"] * 2, ["m.mlir:7"] * 2
LOCATIONS = {
    "none": (twice(""), CALLS),
    "unknown": (twice("unknown"), CALLS),
    "a name": (twice('"sin"'), CALLS),
    "JAX's": (twice(OF_JAX), CALLS),
    "JAX's, on Windows": (twice(r'"C:\\Lib\\site-packages\\jax\\_src\\lax.py":9:1'), CALLS),
    "Python's": (twice('"/usr/lib/python3.12/functools.py":9:1'), CALLS),
    "a package's": (twice(f'"{SITE}/flax/linen/linear.py":9:1'), CALLS),
    "the first call's, as older JAX has": (twice('"sin"("model.py":10:3)'), CALLS),
    "in a folder called jax": (twice('"jax/layers.py":5:1'), ["jax/layers.py:5"] * 2),
    "a call site": (twice(f'callsite({OF_JAX} at callsite("layers.py":5:1 at "a.py":1:1))'), OWN),
    "nested the other way": (
        twice(f'callsite(callsite("f"({OF_JAX}) at "g"("layers.py":5:1)) at "a.py":1:1)'),
        OWN,
    ),
    "fused": (twice(f'fused["sin", {OF_JAX}, "layers.py":5:1]'), OWN),
    "none anywhere": (twice("", "", ""), IN_MODULE),
    "unknown, from the first line": ("#a = loc(unknown) " + twice("#a", "#a", "#a"), IN_MODULE),
    "only names": (
        twice("#b", "unknown", '"wave"', '#a = loc("sin")\n#b = loc("jit"(#a))'),
        IN_MODULE,
    ),
}


@pytest.mark.parametrize("name", LOCATIONS)
def test_the_most_telling_line_is_chosen(name):
    text, expected = LOCATIONS[name]
    found = reasons(text, force_fallback=["sine"])
    assert [f"{reason.file}:{reason.line}" for reason in found] == expected
    assert [reason.target for reason in found] == [None, "my.wave"]
    assert all(("stablehlo.sine" in (x.source or "")) == (x.file == "m.mlir") for x in found)


def test_call_sites_of_any_depth_and_breadth_are_read():
    steps = (f"#l{k + 1} = loc(callsite(#l{k} at #l{k}))" for k in range(40))
    chain = (f'#l{k + 1} = loc(callsite("a.py":{k}:1 at #l{k}))' for k in range(40, 1500))
    aliases = "\n".join(['#l0 = loc("layers.py":5:1)', *steps, *chain])
    first, _ = reasons(twice("#l1500", aliases=aliases), force_fallback=["sine"])
    assert (first.file, first.line, len(first.stack)) == ("a.py", 1499, 33)


def test_an_argument_keeps_the_name_in_its_location():
    text = """func.func @main(
      %x: tensor<4xf32> loc("pixels")
    ) -> tensor<4xf32> { return %x : tensor<4xf32> }"""
    assert read(text).module.argument_name(0) == "pixels"


FLAX = f'"{SITE}/flax/linen/linear.py":276:1'
LAYERED = f'callsite({OF_JAX} at callsite({FLAX} at callsite("model.py":20:1 at "main.py":3:1)))'


@pytest.mark.parametrize(
    ("location", "entry", "matches"),
    [
        *((LAYERED, entry, True) for entry in ("model.py:20", "linear.py:276", "fft.py:90")),
        *((LAYERED, entry, False) for entry in ("model.py:21", "main.py:3")),
        (FLAX, "model.py:10", True),
        (OF_JAX, "fft.py:90", True),
        (f'fused[{OF_JAX}, "layers.py":5:1]', "fft.py:90", True),
        ("", "m.mlir:7", True),
    ],
)
def test_options_name_an_op_by_the_users_line_or_by_its_own(location, entry, matches):
    source = read(twice(location))
    first, *_ = optimise(source.module, source.options, source.limits).graph.body.ops
    assert names_op(entry, first) == matches
