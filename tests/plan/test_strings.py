"""A module's strings may be any bytes. `Q` stands for Latin-1's é."""

import dataclasses

import pytest
from jaxlib.mlir.dialects import stablehlo

from hlo2trt.errors import InvalidModuleError, UnsupportedError
from hlo2trt_conversions.driver.compiler import dry_run
from hlo2trt_plan.stablehlo import strings
from tests.conversions.checking.checks import check_of
from tests.harness import export, f32, read
from tests.plan.test_reading import WITH_RESOURCE, bytecode

X, T = f32([1, -2, 3, -4]), "tensor<4xf32>"


def module(op=f"stablehlo.abs %x : {T}", *, name="@main", argument="", result="", at=""):
    return f"""func.func {name}(%x: {T} {argument}) -> ({T} {result}) {{
      %y = {op} {at}
      return %y : {T} }}
    """


def artifact(text):
    return stablehlo.serialize_portable_artifact_str(text, stablehlo.get_current_version())


def jax_export(text, **changes):
    changes["mlir_module_serialized"] = artifact(text)
    return bytes(dataclasses.replace(export(abs, X), **changes).serialize())


def escaped(text):
    return text.replace("Q", r"\E9")


FORMS = {
    "raw": lambda text: text.replace("Q", "é").encode("latin-1"),
    "escaped": escaped,
    "bytecode": lambda text: bytecode(escaped(text)),
    "artifact": lambda text: artifact(escaped(text)),
    "jax.export": lambda text: jax_export(escaped(text)),
}
EVERYWHERE = "// cafQ\n" + (
    module(
        f'func.call @"Q"(%x) : ({T}) -> {T}',
        argument='{my.keys = {"Q" = "Q"}} loc("Q")',
        result='{jax.result_info = "resultQ"}',
    )
    + module(
        f'stablehlo.abs %x {{"my.Q" = "Q"}} : {T}',
        name='private @"Q"',
        at='loc("Q"("cafQ.py":7:2))',
    )
)


@pytest.mark.parametrize("form", FORMS)
def test_latin_1_anywhere_is_planned(form):
    plan = dry_run(read(FORMS[form](EVERYWHERE), names="module", print_after=["all"]))
    (op,) = plan.segments[0].ops
    assert (op.name, op.file, op.line) == ("stablehlo.abs", "caf\ufffdE9.py", 7)
    assert "\ufffdE9" in plan.model_dump_json()


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_latin_1_does_not_cost_the_check_its_reference(form):
    check = check_of(FORMS[form](EVERYWHERE), {"in0": X})
    assert (check.verdict, check.independent) == ("passed", True)


@pytest.mark.parametrize("form", ["raw", "escaped", "bytecode"])
@pytest.mark.parametrize("key", ["Q", r"\C3\A9"])
def test_weights_are_found_under_any_key(form, key):
    text = WITH_RESOURCE.replace("weights", f'"{key}"')
    assert read(FORMS[form](text)).module.main.ops[0].attrs["value"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("form", ["raw", "escaped"])
def test_errors_may_quote_latin_1(form):
    with pytest.raises(InvalidModuleError, match=r"caf\ufffdE9.py:1:2: .*'\ufffdE9' does not"):
        read(FORMS[form](module(f'func.call @"Q"(%x) : ({T}) -> {T}', at='loc("cafQ.py":1:2)')))
    with pytest.raises(UnsupportedError, match=r"my.\ufffdE9 is not supported"):
        dry_run(read(FORMS[form](module(f'"my.Q"(%x) : ({T}) -> {T}'))))


def test_utf_8_stays_as_it_is():
    text = module(at=r'loc("é \C3\A9 \\E9.py":1:2)')
    assert read(text).module.main.ops[0].origin.file == r"é é \E9.py"


@pytest.mark.parametrize("form", ["escaped", "bytecode", "artifact"])
def test_a_custom_call_keeps_the_bytes_of_its_settings(form):
    config = r"\00\E9\C3\A9\EF\BF\BDE9\\\FF"
    call = f'stablehlo.custom_call @f(%x) {{backend_config = "{config}"}} : ({T}) -> {T}'
    attrs = read(FORMS[form](module(call))).module.main.ops[0].attrs
    assert f'backend_config = "{config}"' in attrs["printed"]
    assert strings.original(attrs["backend_config"]) == b"\0\xe9\xc3\xa9\xef\xbf\xbdE9\\\xff"


def test_a_jax_export_with_a_name_of_its_own_in_latin_1_is_named():
    with pytest.raises(InvalidModuleError, match="not UTF-8"):
        read(jax_export(module(), fun_name="cafQ").replace(b"cafQ", b"caf\xe9"))
