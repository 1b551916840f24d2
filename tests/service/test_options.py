"""Options as people type them, and as editors save them."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo2trt.errors import InvalidOptionsError, InvalidRequestError
from hlo2trt_service.cli.flags import read_document
from hlo2trt_service.options import read_json, read_options
from tests.service.modules import tiny

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

PIECES = [
    "in0",
    "b",
    ":",
    "x",
    ",",
    "=",
    "1",
    "32",
    "-1",
    "9" * 19,
    "'",
    " ",
    "scalar",
    "٣",
    "²",
    "\ud800",
]
scraps = st.lists(st.sampled_from(PIECES), max_size=9).map("".join)
shapes = st.dictionaries(
    st.sampled_from(["in0", "ids", "scope/x:0"]),
    st.lists(st.integers(0, 2**63 - 1), max_size=4),
    min_size=1,
)


@seeded
@given(shapes, st.sampled_from(["", "'"]), st.sampled_from([",", ", "]))
def test_shapes_read_back(wanted, quote, comma):
    text = comma.join(
        f"{quote}{name}{quote}:{'x'.join(map(str, shape)) or 'scalar'}"
        for name, shape in wanted.items()
    )
    (profile,) = read_options({}, opt_shapes=text).profiles
    assert {name: (b.min, b.opt, b.max) for name, b in profile.items()} == {
        name: (shape,) * 3 for name, shape in wanted.items()
    }


@seeded
@given(st.sampled_from(["min_shapes", "opt_shapes", "max_shapes", "dims"]), scraps, st.booleans())
def test_any_text_is_read_or_refused(flag, text, well_begun):
    value = ["b=" * well_begun + text] if flag == "dims" else "in0:" * well_begun + text
    with contextlib.suppress(InvalidOptionsError, InvalidRequestError):
        options = read_options({}, **{flag: value})
        assert options.model_validate_json(options.model_dump_json()) == options
        assert options.dims or options.profiles or not value


def test_an_input_has_one_shape():
    with pytest.raises(InvalidOptionsError, match="in0 is given two shapes"):
        read_options({}, opt_shapes="in0:1x4,in0:8x4")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_may_come_from_windows(encoding):
    saved = '{\r\n\t"entry": "größe"\r\n}\r\n'.encode(encoding)
    assert read_json(saved, InvalidOptionsError, "The options") == {"entry": "größe"}


def test_an_empty_file_is_not_taken_for_the_defaults(tmp_path):
    (path := tmp_path / "options.json").write_text("\n")
    with pytest.raises(InvalidOptionsError, match="the file is empty"):
        read_document(str(path))


@pytest.mark.parametrize("half", ["fp16", "bf16"])
def test_a_half_switch_sets_two_options_over_the_document(half):
    options = read_options({"precision": "fp32", "activations": "fp32"}, **{half: True})
    assert (options.precision, options.activations) == (half, "half")
    assert read_options({}, precision=half, activations="half", **{half: True}) == options
    assert read_options({}, precision=half, **{half: False}).activations == "fp32"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"fp16": True, "bf16": True}, "not both"),
        ({"fp16": True, "precision": "bf16"}, "precision is given as bf16"),
        ({"bf16": True, "activations": "fp32"}, "activations is given as fp32"),
        ({"activations": "half"}, "needs the precision fp16 or bf16"),
    ],
)
def test_flags_that_disagree_are_refused(flags, complaint):
    with pytest.raises(InvalidOptionsError, match=complaint):
        read_options({}, **flags)


@pytest.mark.parametrize(
    ("body", "query"),
    [({}, {"fp16": True}), ({"precision": "fp16"}, {"activations": "half"})],
    ids=["switch", "split"],
)
def test_half_precision_as_query_parameters(embedded, body, query):
    build = embedded.build(tiny(), options=body, keep_fp32=["tanh", "add"], **query)
    assert build["status"] == "succeeded"
    wanted = {"precision": "fp16", "activations": "half", "keep_fp32": ["tanh", "add"]}
    assert build["options"] == wanted
