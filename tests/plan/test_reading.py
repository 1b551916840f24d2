import contextlib
import gzip
import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from jaxlib.mlir import ir

from hlo2trt.errors import (
    Error,
    InvalidModuleError,
    InvalidOptionsError,
    LimitExceededError,
    UnsupportedError,
)
from hlo2trt.options import Options
from hlo2trt_conversions.driver import compiler
from hlo2trt_conversions.driver.compiler import dry_run, fingerprint, signature
from hlo2trt_plan.graph.ssa import Verbatim
from hlo2trt_plan.graph.types import BY_MLIR_NAME
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.stablehlo import annotations, legacy, resources
from hlo2trt_plan.stablehlo.context import new_context
from tests.harness import build, export, f32, normal, one_op, plan_of, read

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
WEIGHTS = f32([1, 2, 3, 4])
WITH_RESOURCE = f"""func.func @forward(%x: tensor<4xf32>) -> tensor<4xf32> {{
  %w = stablehlo.constant dense_resource<weights> : tensor<4xf32>
  %y = stablehlo.multiply %x, %w : tensor<4xf32>
  return %y : tensor<4xf32>
}}
{{-# dialect_resources: {{ builtin: {{ weights: "0x04000000{WEIGHTS.tobytes().hex()}" }} }} #-}}
"""
OLD_SPELLING = one_op(
    "slice",
    ["tensor<4x4xf32>"],
    "start_indices = dense<1> : tensor<2xi64>, limit_indices = dense<[3, 4]> : tensor<2xi64>, "
    "strides = dense<[1, 2]> : tensor<2xi64>",
    ["tensor<2x2xf32>"],
)


def bytecode(text):
    buffer = io.BytesIO()
    ir.Module.parse(text, new_context()).operation.write_bytecode(buffer)
    return buffer.getvalue()


def exported():
    return export(lambda x: x * WEIGHTS, WEIGHTS)


FORMS = {
    "text": lambda: WITH_RESOURCE.encode(),
    "text as Windows saves it": lambda: ("\ufeff\n" + WITH_RESOURCE).replace("\n", "\r\n").encode(),
    "bytecode": lambda: bytecode(WITH_RESOURCE),
    "portable artifact": lambda: exported().mlir_module_serialized,
    "jax.export file": lambda: bytes(exported().serialize()),
}


@pytest.mark.parametrize("wrap", [bytes, gzip.compress, zstandard.compress])
@pytest.mark.parametrize("form", FORMS)
def test_every_wire_form(form, wrap):
    assert build(read(wrap(FORMS[form]()))).model(WEIGHTS)[0].tolist() == [1, 4, 9, 16]


@pytest.mark.parametrize("form", FORMS)
def test_a_file_that_is_cut_short_says_so_and_what_to_do(form):
    whole = FORMS[form]()
    for length in (4, 20, *range(len(whole) // 9, len(whole) * 8 // 9, len(whole) // 9 + 1)):
        with pytest.raises(InvalidModuleError, match=r"cut short.*(copy it again|Send StableHLO)"):
            read(whole[:length])


def test_a_slip_in_whole_text_is_not_taken_for_a_cut():
    with pytest.raises(InvalidModuleError) as raised:
        read(WITH_RESOURCE.replace("%x, %w", "%x %w"))
    assert "cut short" not in str(raised.value)


def test_the_damaged_one_of_several_modules_is_named(tmp_path):
    (tmp_path / "a").write_bytes(whole := WITH_RESOURCE.encode())
    (tmp_path / "b").write_bytes(gzip.compress(whole)[:-9])
    more = [("decode.gz", tmp_path / "b")]
    with pytest.raises(InvalidModuleError, match=r"^decode.gz: .* cut short"):
        compiler.read(tmp_path / "a", Options(), scratch=tmp_path, more_modules=more)


@pytest.mark.parametrize(
    ("upload", "said"),
    [
        (b"", "empty"),
        (b"\x08\x0a\x12\x07pytorch", "ONNX"),
        (b"HloModule jit_f\n", "HLO text"),
        (WITH_RESOURCE.encode("utf-16"), "UTF-16"),
        (bytes(range(130, 255)), "binary"),
        (gzip.compress(WITH_RESOURCE.encode())[:-20], "compressed module is damaged"),
        (zstandard.compress(WITH_RESOURCE.encode())[:-20], "cut short"),
        (zstandard.compress(WITH_RESOURCE.encode())[:4], "cut short"),
        (zstandard.compress(b"// a comment\n") + b"more", "compressed module is damaged"),
        (b"module {}", "no function"),
        (WITH_RESOURCE.partition("{-#")[0].encode(), "weights weights are not in the module"),
    ],
)
def test_what_is_not_a_module_is_named(upload, said):
    with pytest.raises(InvalidModuleError, match=said):
        read(upload)


def test_zstd_in_several_frames():
    skipped = b"\x50\x2a\x4d\x18\1\0\0\0!"
    frames = [zstandard.compress(line) for line in WITH_RESOURCE.encode().splitlines(True)]
    assert read(b"".join([skipped, *frames])).module.text == WITH_RESOURCE


def test_errors_and_ops_keep_their_line_and_column():
    with pytest.raises(InvalidModuleError, match=r"m.mlir:3:\d+: "):
        read(WITH_RESOURCE.replace("%x, %w", "%x, %v"))
    (op,) = plan_of(WITH_RESOURCE).segments[0].ops
    assert (op.file, op.line, op.column) == ("m.mlir", 3, 8)


def test_attributes_from_before_2024():
    x = normal(4, 4)
    np.testing.assert_array_equal(build(read(OLD_SPELLING)).model(x)[0], x[1:3, 1::2])


def test_the_entry_is_main_or_the_only_public_function_or_an_option():
    two = one_op("abs", ["tensor<f32>"]).replace("main", "a") + OLD_SPELLING.replace("main", "b")
    with pytest.raises(InvalidOptionsError, match="one of: a, b"):
        read(two)
    assert plan_of(two, entry="b").outputs[0].shape == [2, 2]


def test_a_jax_export_keeps_unused_arguments_names_and_one_platform():
    def function(unused, x):
        return jax.lax.platform_dependent(x, cpu=jnp.sin, cuda=jnp.negative)

    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 2"), "float32")] * 2
    data = bytes(
        jax.export.export(jax.jit(function), platforms=["cpu", "cuda"])(*specs).serialize()
    )
    source, x = read(data, dims={"rows": "1:4"}), normal(3, 2)
    assert [argument.dim_names for argument in signature(source)] == [["rows", None]] * 2
    np.testing.assert_array_equal(build(source).model(x, x)[0], -x)


@pytest.mark.parametrize("count", [1, 3, 200, 20_001])
@pytest.mark.parametrize(
    "name", ["i1", "i4", "ui8", "i64", "bf16", "f16", "f8E4M3FN", "complex<f32>"]
)
def test_constants_of_every_kind(name, count):
    values = (np.arange(count) % 7 - 3 * (name[0] != "u")).astype(BY_MLIR_NAME[name])
    text = export(lambda: jnp.asarray(values)).mlir_module()
    (constant,) = (op for op in read(text).module.main.ops if op.name == "stablehlo.constant")
    assert constant.attrs["value"].astype(complex).tolist() == values.astype(complex).tolist()


def test_a_large_splat_of_bf16_is_read():
    kind = "tensor<300x300xbf16>"
    text = f"""func.func @main() -> {kind} {{
      %c = stablehlo.constant dense<2.0> : {kind}
      return %c : {kind} }}"""
    value = read(text).module.main.ops[0].attrs["value"]
    assert (value.shape, value.strides, value[0, 0]) == ((300, 300), (0, 0), 2)


def test_a_huge_splat_stays_a_splat():
    kind = "tensor<100000x100000xf32>"
    module = f"""func.func @main(%x: {kind}) -> {kind} {{
      %c = stablehlo.constant dense<2.0> : {kind}
      %d = stablehlo.add %c, %c : {kind}
      %y = stablehlo.multiply %x, %d : {kind}
      return %y : {kind} }}"""
    assert "[4.0] : f32[1, 1]" in plan_of(module).module
    assert fingerprint(read(module)) != fingerprint(read(module.replace("2.0", "3.0")))


def test_limits():
    with pytest.raises(LimitExceededError, match="decompresses"):
        read(gzip.compress(b" " * 10**7), limits=Limits(decompressed_bytes=10**6))
    with pytest.raises(LimitExceededError, match="more than 1 ops"):
        read(WITH_RESOURCE, limits=Limits(ops=1))
    call = "func.func @{}(%x: tensor<f32>) -> tensor<f32> {{\n{}\nreturn %y : tensor<f32> }}\n"
    step = "%{} = func.call @{}(%x) : (tensor<f32>) -> tensor<f32>\n"
    with pytest.raises(LimitExceededError, match="recurse"):
        plan_of(call.format("main", step.format("y", "main")))
    doubling = [
        call.format(f"f{i}", step.format("z", f"f{i + 1}") + step.format("y", f"f{i + 1}"))
        for i in range(40)
    ]
    text = "".join(doubling) + call.format("f40", "%y = stablehlo.abs %x : tensor<f32>")
    with pytest.raises(LimitExceededError, match="Inlined"):
        dry_run(read(text, entry="f0", limits=Limits(ops=5000)))


def test_sharding_is_dropped_and_several_devices_are_refused():
    sharded = one_op("custom_call", ["tensor<4xf32>"], 'call_target_name = "Sharding"')
    assert plan_of(sharded).segments[0].layers == {"IDENTITY": 1}
    groups = "replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>"
    with pytest.raises(UnsupportedError, match=r"m.mlir:2:.*several devices"):
        plan_of(one_op("collective_broadcast", ["tensor<4xf32>"], groups))


def test_the_fingerprint_heeds_weights_and_edges_but_not_locations():
    def of(text):
        return fingerprint(read(text))

    assert of(WITH_RESOURCE) == of("\n\n" + WITH_RESOURCE) == of(bytecode(WITH_RESOURCE))
    changes = [("%x, %w", "%w, %w"), ("8040", "8140"), ("multiply", "add")]
    assert (
        len({of(WITH_RESOURCE), *(of(WITH_RESOURCE.replace(*change)) for change in changes)}) == 4
    )


def test_the_fingerprint_heeds_element_types_and_what_is_inside_regions():
    template = """func.func @main(%x: tensor<4x{0}>) -> tensor<{0}> {{
      %start = stablehlo.constant dense<{1}> : tensor<{0}>
      %y = stablehlo.reduce(%x init: %start) across dimensions = [0]
        : (tensor<4x{0}>, tensor<{0}>) -> tensor<{0}>
        reducer(%a: tensor<{0}>, %b: tensor<{0}>) {{
          %c = stablehlo.{2} : tensor<{0}>
          stablehlo.return %c : tensor<{0}> }}
      return %y : tensor<{0}> }}"""
    types = ["f32", "f16", "bf16", "f8E4M3FN", "f8E4M3FNUZ", "f8E5M2"]
    cases = [(type, "0.0", "add %a, %b") for type in types]
    cases += [("f32", "-0.0", "add %a, %b"), ("f32", "0.0", "add %a, %a")]
    assert len({fingerprint(read(template.format(*case))) for case in cases}) == len(cases)


@pytest.mark.slow
@seeded
@given(
    st.lists(st.tuples(st.integers(4, 10**4), st.integers(0, 255)), max_size=4), st.integers(4, 500)
)
def test_damaged_resource_sections_give_views_or_an_error(changes, length):
    data = bytearray(bytecode(WITH_RESOURCE))
    for place, byte in changes:
        data[place % len(data)] = byte
    with contextlib.suppress(InvalidModuleError):
        assert all(
            len(blob) <= len(data) for blob in resources.blobs(memoryview(data)[:length]).values()
        )


@seeded
@given(st.lists(st.integers(-99, 99), max_size=5), st.sampled_from(["", " ", "  "]))
def test_old_lists_are_respelled_without_moving_later_columns(numbers, gap):
    items = str(numbers) if numbers else ""
    text = f"strides{gap}={gap}dense<{items}>{gap}:{gap}tensor<{len(numbers)}xi64>"
    modern = legacy.modernised(text)
    assert list(ir.Attribute.parse(modern.partition("=")[2].strip(), new_context())) == numbers
    assert len(modern) == len(text)


@seeded
@given(st.text("[]<>,=-0123456789 mindense", max_size=40))
def test_garbled_bounds_give_bounds_or_an_error(text):
    with contextlib.suppress(Error):
        found = annotations.of_argument(None, {"plan.shape_bounds": Verbatim(text)}).shape_bounds
        assert found is None or all(isinstance(size, int) for size in found.min + found.max)
