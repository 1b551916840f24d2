"""What `calibration=` takes, and how a stage's progress is shown."""

import io
import itertools

import numpy as np
import pytest

from hlo2trt import Progress, errors
from hlo2trt.arrays import read_npz
from hlo2trt.progress import reporting
from hlo2trt.submission import Submission


def sent(calibration):
    request = Submission.of(b"module", None, calibration=calibration)
    contents = {upload.sha256: b"".join(upload.chunks()) for upload in request.uploads}
    return [(each["name"], contents[each["sha256"]]) for each in request.body["calibration"]]


def test_a_folder_stands_for_its_npz_files_in_order(tmp_path):
    for name in ("b.npz", "a.npz", "._a.npz", "notes.txt"):
        (tmp_path / name).write_text(name)
    assert sent(str(tmp_path)) == [("a.npz", b"a.npz"), ("b.npz", b"b.npz")]
    assert sent([tmp_path / "b.npz", b"raw"]) == [
        ("b.npz", b"b.npz"),
        ("calibration-1.npz", b"raw"),
    ]


def test_a_generator_may_reuse_its_array():
    def batches():
        array = np.zeros(2)
        for _ in range(3):
            array += 1
            yield {"in0": array}

    assert [read_npz(io.BytesIO(data))["in0"][0] for _, data in sent(batches())] == [1, 2, 3]
    assert len(sent({"in0": np.zeros(2), "in1": np.ones(2)})) == 1


def test_what_cannot_calibrate_is_refused_before_any_upload(tmp_path):
    with pytest.raises(errors.InvalidInputError, match=r"has no \.npz file"):
        sent([tmp_path])
    with pytest.raises(TypeError, match=r"by input name.*not ndarray"):
        sent(np.zeros((4, 2)))
    with pytest.raises(errors.LimitExceededError, match="at most 1024 calibration files"):
        sent(itertools.repeat(b"endless"))


def test_a_request_without_them_suits_an_older_service():
    assert Submission.of(b"module", None, calibration=[]).body.keys() == {"module"}


def test_a_counted_stage_has_a_bar_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with reporting(True) as report:
        report(Progress("calibrate"))
        report(Progress("calibrate", done=3, total=4))
    shown = capsys.readouterr().err
    assert "calibrate 3/4" in shown
    assert "75%" in shown
