"""ONNX models for what its node cases leave thin. ONNX's reference evaluator gives the outputs."""

import numpy as np
import onnx.parser
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests.conversions.simulator.onnx_route import Case, with_initializers

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def scales(*shape):
    return RNG.uniform(0.01, 0.1, shape).astype(np.float32)


def case(name, body, *, constants=False, outputs="y", **inputs):
    """With `constants`, every input after the first becomes an initializer."""
    header = '<ir_version: 10, opset_import: ["": 23]>'
    model = onnx.parser.parse_model(f"{header} g () => ({outputs}) {{ {body} }}")
    for key, value in inputs.items():
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(helper.make_tensor_value_info(key, element, value.shape))
    expected = ReferenceEvaluator(model).run(None, inputs)
    for output, value in zip(model.graph.output, expected):
        output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    model = with_initializers(model, inputs) if constants else model
    # Sums of up to a few hundred products of about 1, which may cancel.
    return Case(name, model, list(inputs.values()), expected, rtol=1e-5, atol=1e-5)


def windows():
    image, volume = floats(2, 4, 7, 8), floats(1, 4, 5, 6, 4)
    flat = "strides = [2, 1], pads = [1, 0, 2, 1]"
    deep = "strides = [1, 2, 1], pads = [1, 0, 1, 0, 1, 2]"
    for constants in (False, True):
        for name, op, x, w, maps in [
            ("conv", f"Conv <group = 2, dilations = [1, 2], {flat}>", image, (6, 2, 3, 2), 6),
            ("conv_depthwise", "Conv <group = 4>", image, (8, 1, 2, 2), 8),
            ("conv_3d", f"Conv <group = 2, {deep}>", volume, (4, 2, 2, 3, 3), 4),
            ("conv_same", 'Conv <auto_pad = "SAME_UPPER">', image, (3, 4, 2, 4), 3),
            ("deconv", f"ConvTranspose <{flat}>", image, (4, 3, 3, 2), 3),
            ("deconv_3d", f"ConvTranspose <{deep}>", volume, (4, 2, 2, 3, 3), 2),
        ]:
            name, body = f"{name}_{constants=}", f"y = {op} (x, w, b)"
            yield case(name, body, constants=constants, x=x, w=floats(*w), b=floats(maps))
    for op in ("MaxPool <", "AveragePool <", "AveragePool <count_include_pad = 1, "):
        yield case(f"{op}2d>", f"y = {op}kernel_shape = [3, 2], {flat}> (x)", x=image)
        yield case(f"{op}3d>", f"y = {op}kernel_shape = [2, 3, 3], {deep}> (x)", x=volume)


def indexing():
    x = floats(3, 4, 5)
    places = np.int64([[[2, 1], [0, 3]], [[1, 1], [2, 0]]])
    yield case("gather_nd", "y = GatherND (x, i)", x=x, i=places)
    yield case(
        "gather_nd_batch", "y = GatherND <batch_dims = 1> (x, i)", x=x[:2], i=places[..., ::-1]
    )
    yield case("scatter_nd", "y = ScatterND (x, i, u)", x=x, i=places, u=floats(2, 2, 5))
    order = np.argsort(floats(3, 4, 5), 1)[:, :2]
    body = "y = ScatterElements <axis = 1> (x, i, u)"
    yield case("scatter_elements", body, x=x, i=order, u=floats(3, 2, 5))


def quantization():
    x = 4 * floats(4, 64)
    for type_name, number in (("int8", 3), ("fp8", 17), ("int4", 22)):
        zero = helper.tensor_dtype_to_np_dtype(number)
        for name, where, scale in [
            ("tensor", "axis = 0", scales()),
            ("axis", "axis = 0", scales(4)),
            ("block", "axis = 1, block_size = 32", scales(4, 2)),
        ]:
            body = (
                f"q = QuantizeLinear <{where}> (x, s, z) y = DequantizeLinear <{where}> (q, s, z)"
            )
            z = np.zeros(scale.shape, zero)
            yield case(f"qdq_{type_name}_{name}", body, constants=True, x=x, s=scale, z=z)


def control_flow():
    nested = """
        y = Loop (n, "", x) <body = outer (int64 i, bool go, float[3] a) => (bool on, float[3] b) {
            on = Identity (go)
            b = Loop (i, "", a) <body = inner (int64 j, bool g, float[3] c)
                                      => (bool o, float[3] d) {
                o = Identity (g)
                t = Tanh (c)
                d = Add (t, a)
            }>
        }>"""
    loop_of_branches = """
        y, trace = Scan (x, rows) <num_scan_inputs = 1,
                                   body = step (float[3] a, float[3] row)
                                       => (float[3] b, float[3] seen) {
            total = ReduceSum <keepdims = 0> (row)
            zero = Constant <value = float {0}> ()
            positive = Greater (total, zero)
            b = If (positive) <then_branch = yes () => (float[3] p) { p = Add (a, row) },
                               else_branch = no () => (float[3] q) { q = Mul (a, row) }>
            seen = Identity (b)
        }>"""
    until_large = """
        y = Loop ("", go, x) <body = step (int64 i, bool go, float[3] a) => (bool on, float[3] b) {
            b = Add (a, a)
            size = ReduceL1 <keepdims = 0> (b)
            limit = Constant <value = float {100}> ()
            on = Less (size, limit)
        }>"""
    always = "yes = Constant <value = bool {1}> ()" + nested.replace('""', "yes")
    yield case("nested_loops", always, x=floats(3), n=np.array(4))
    yield case("scan_if", loop_of_branches, outputs="y, trace", x=floats(3), rows=floats(6, 3))
    yield case("while", until_large, constants=True, x=floats(3), go=np.array(True))


def others():
    x = floats(2, 4, 3, 5)
    # The node cases leave `upper` to its default, which the parser gets wrong.
    yield case("triu_explicit", "y = Trilu <upper = 1> (x)", x=x)
    body = "y = GroupNormalization <num_groups = 2> (x, s, b)"
    yield case("group_norm", body, constants=True, x=x, s=floats(4), b=floats(4))
    body = "y, i = TopK <axis = 1, largest = 0> (x, k)"
    yield case("top_k", body, outputs="y, i", x=x, k=np.int64([2]))
    yield case("gemm", "y = Gemm <transA = 1, transB = 1> (a, b)", a=floats(3, 4), b=floats(2, 3))


def extra_cases():
    return [*windows(), *indexing(), *quantization(), *control_flow(), *others()]
