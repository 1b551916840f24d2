"""Options as people type them, and as editors save them."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo2trt.errors import InvalidOptionsError, InvalidRequestError
from service.cli.flags import read_document
from service.options import read_json, read_options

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
