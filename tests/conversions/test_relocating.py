"""Telling of an earlier build in another module's locations gives what building that would."""

import pytest

from hlo2trt_conversions.driver import building, compiler
from hlo2trt_conversions.driver.transcripts import NotReusableError, Transcript
from tests.harness import read

SQUARE = "tensor<8x8xf32>"


def module(file, lines, last="tanh"):
    at = [f'loc("{file}":{line}:1)' for line in lines]
    return f"""\
func.func @main(%x: {SQUARE}) -> {SQUARE} {{
  %0 = stablehlo.multiply %x, %x : {SQUARE} {at[0]}
  %1 = stablehlo.dot %0, %0 : ({SQUARE}, {SQUARE}) -> {SQUARE} {at[1]}
  %2 = stablehlo.{last} %1 : {SQUARE} {at[2]}
  return %2 : {SQUARE}
}}
"""


def told(folder):
    return {name: (folder / name).read_text() for name in ("plan.json", "kernels.json")}


@pytest.fixture
def folders(tmp_path):
    found = [tmp_path / name for name in ("earlier", "built", "relocated")]
    for folder in found:
        folder.mkdir()
    return found


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, id="plain"),
        pytest.param({"compute_capabilities": [75]}, id="the builder rejects the product"),
        pytest.param({"precision": "fp16", "check": True}, id="overflow", marks=pytest.mark.slow),
    ],
)
def test_it_tells_what_a_build_would_without_the_builder(folders, tmp_path, monkeypatch, options):
    (earlier, built, relocated), transcript = folders, tmp_path / "transcript.json"
    # Ops that shared a line no longer do, so no map from lines to lines would be right.
    old, new = module("old.py", [5, 5, 5], "sqrt"), module("new.py", [7, 8, 9], "sqrt")
    first = compiler.compile(read(old, **options), earlier, transcript=transcript)
    expected = compiler.compile(read(new, **options), built)
    assert first.manifest == expected.manifest
    assert any(check.first_overflow for check in first.checks) == ("check" in options)

    monkeypatch.delattr(building, "build")
    checks = compiler.relocate(read(new, **options), relocated, transcript, first.checks)
    assert (told(relocated), checks) == (told(built), expected.checks)
    assert told(relocated) != told(earlier)
    assert {path.name for path in relocated.iterdir()} == told(relocated).keys()


def test_only_all_the_answers_for_the_very_same_networks_are_taken(folders, tmp_path):
    text, transcript = module("a.py", [1, 2, 3]), tmp_path / "transcript.json"
    compiler.compile(read(text), folders[0], transcript=transcript)
    for change in (("tanh", "sine"), ("f32", "f16"), ("8x8", "4x4")):
        with pytest.raises(NotReusableError, match="change a network"):
            compiler.relocate(read(text.replace(*change)), folders[2], transcript, [])

    answers = Transcript.model_validate_json(transcript.read_text()).answers
    transcript.write_text(Transcript(answers=answers * 2).model_dump_json())
    with pytest.raises(NotReusableError, match="more networks"):
        compiler.relocate(read(text), folders[2], transcript, [])
