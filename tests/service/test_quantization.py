"""Quantized builds through the API, the client and the command line."""

import json
import subprocess
import sys

import httpx
import pytest

import hlo2trt
from hlo2trt.builds import MOST_CALIBRATION_FILES, Stage
from hlo2trt.quantization import Quantization, QuantizedLayer
from hlo2trt_service.builder.journal import Journal
from hlo2trt_service.cli import main, quantization
from tests.service.modules import npz, rows, tiny, two_layers

INT8 = {"quantize": "int8"}


@pytest.fixture
def client(service):
    with hlo2trt.Client(service.url) as client:
        yield client


@pytest.mark.slow
def test_calibration_then_its_scales_the_cache_and_a_retry(client, tmp_path):
    module = two_layers()
    batches = ({"in0": rows(k)} for k in range(3))
    first = client.build(module, None, INT8, calibration=batches)
    assert client.get_plan(first).quantization.calibration_calls == 3
    stage = next(stage for stage in first.stages if stage.name == "calibrate")
    assert stage.done == stage.total >= 3

    again = client.retry(first)
    assert (again.cached, again.calibration) == (True, first.calibration)
    other = client.build(module, None, INT8, calibration={"in0": 4 * rows(0)})
    assert not other.cached
    assert client.get_scales(other) != client.get_scales(first)

    client.download_scales(first, path := tmp_path / "scales.json")
    saved = client.build(module, None, INT8, scales=path)
    assert (saved.cached, client.get_plan(saved).quantization.calibration_calls) == (False, 0)
    assert client.build(module, None, INT8, scales=client.get_scales(first)).cached


@pytest.mark.slow
def test_a_form_names_the_calibration_file_at_fault(service):
    files = [("module", two_layers().encode()), ("calibration", ("good.npz", npz(in0=rows(0))))]
    files.append(("calibration", ("narrow.npz", npz(in0=rows(0)[:, :3]))))
    problem = service.http.post("/v1/engines", params=INT8, files=files).json()
    assert problem["code"] == "invalid_input"
    assert "narrow.npz" in problem["detail"]


@pytest.mark.slow
def test_weights_alone_need_only_the_query(service):
    reply = service.http.post("/v1/engines?quantize=int4-weights", content=two_layers())
    assert reply.content.startswith(b"vtrt")
    build = {"id": reply.headers["X-Build-Id"]}
    layers = service.fetch(build, "plan").json()["quantization"]["layers"]
    assert [layer["weights"] for layer in layers] == ["int4", "int4"]
    assert "quantized no activations" in service.fetch(build, "scales").json()["detail"]
    assert not {"calibration", "scales"} & service.get(build).keys()


@pytest.mark.slow
def test_too_many_files_are_refused_at_once(embedded):
    many = MOST_CALIBRATION_FILES + 1
    unsent = {"module": "0" * 64, "calibration": [{"name": "a", "sha256": "0" * 64}] * many}
    for complaint, body in [
        ("1024 calibration files", {"json": unsent}),
        ("1024 calibration files", {"files": [("calibration", b"x")] * many}),
        ("1 file of scales", {"files": [("scales", b"{}")] * 2}),
    ]:
        reply = embedded.http.post("/v1/builds", **body)
        assert reply.status_code == 413
        assert complaint in reply.json()["detail"]


def test_progress_is_news_once_however_often_it_is_told():
    (journal := Journal()).start("calibrate")
    journal.take_log()
    for done in range(5):
        journal.advance(done, 8)
    assert journal.has_news
    journal.take_log()
    assert not journal.has_news
    journal.start("build")
    counted, other = (stage.model_dump() for stage in journal.stages)
    assert (counted["done"], counted["total"]) == (4, 8)
    assert other.keys() == {"name", "started_at", "seconds"}


@pytest.mark.slow
def test_the_client_keeps_a_stages_count_while_the_log_grows(embedded):
    ended = hlo2trt.Build.model_validate(embedded.build(tiny()))
    stage = Stage(name="calibrate", started_at=ended.created_at, done=3, total=16)
    running = ended.model_copy(update={"status": "running", "stages": [stage]})
    events = f"event: build\ndata: {running.model_dump_json()}\n\nevent: log\ndata: line\n\n"

    def reply(request):
        is_stream = request.url.path.endswith("/events")
        return httpx.Response(200, text=events if is_stream else ended.model_dump_json())

    seen = []
    with hlo2trt.Client(embedded.url, transport=httpx.MockTransport(reply)) as client:
        client.wait(running, progress=seen.append)
    assert [(x.done, x.total, x.log) for x in seen] == [(3, 16, ""), (3, 16, "line\n")]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `hlo2trt` in a folder with `model.mlir`, and two sets of inputs in `data`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HLO2TRT_SERVER", raising=False)
    (tmp_path / "model.mlir").write_text(two_layers())
    for folder in ("data", "empty"):
        (tmp_path / folder).mkdir()
    for k in range(2):
        (tmp_path / f"data/{k}.npz").write_bytes(npz(in0=rows(k)))

    def run(words: str):
        monkeypatch.setattr(sys, "argv", ["hlo2trt", *words.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return subprocess.CompletedProcess(words, ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.mark.slow
def test_scales_saved_here_build_on_a_server(command, embedded, tmp_path):
    build = "build model.mlir --quantize int8 --keep-unquantized model.py:20"
    here = command(f"{build} --calibrate data --save-scales here.json")
    assert here.returncode == 0, here.stderr
    assert "calibrate..." in here.stderr
    assert "Quantized 1 of 2 layers: 1 with int8 weights and activations." in here.stdout
    assert "Calibrated on 2 sets of inputs." in here.stdout
    assert "(model.py:20): " in here.stdout.partition("Left unquantized:")[2]

    build += f" --server {embedded.url}"
    there = command(f"{build} --calibrate data --save-scales there.json")
    assert there.stdout.splitlines()[2:] == here.stdout.splitlines()[2:]
    assert (tmp_path / "there.json").read_bytes() == (tmp_path / "here.json").read_bytes()
    summary = json.loads(command(f"{build} --scales here.json --json").stdout)
    assert [x["activations"] for x in summary["quantization"]["layers"]] == ["int8", None]
    assert "scales" not in summary


@pytest.mark.slow
def test_a_budget_ranks_the_layers_and_a_failed_check_lists_them(command, embedded, tmp_path):
    build = f"build model.mlir --check --sample data/0.npz --server {embedded.url}"
    strict = "--threshold min_cosine=0.999999 --no-meet-thresholds"
    failed = command(f"{build} --quantize int8 --calibrate data --save-scales s.json {strict}")
    assert failed.returncode == 5
    assert "Quantized 2 of 2 layers" in failed.stderr
    assert not (tmp_path / "s.json").exists()
    (kept,) = embedded.http.get("/v1/builds?limit=1").json()["builds"]
    assert embedded.fetch(kept, "scales").json()["mode"] == "int8"

    met = command(f"{build} --quantize int4-weights --threshold min_cosine=0.98")
    assert met.returncode == 0, met.stderr
    worse, better = met.stdout.partition("only that layer quantized:\n")[2].splitlines()[:2]
    assert worse.endswith("(model.py:20), kept in half precision")
    assert better.endswith("(model.py:10)")


@pytest.mark.slow
def test_a_plan_needs_no_calibration(command, embedded):
    shown = command(f"plan model.mlir --quantize int8 -v --server {embedded.url}").stdout
    assert "Quantized 2 of 2 layers" in shown
    assert "Layers in run order:" in shown


@pytest.mark.parametrize(
    ("flags", "code", "complaint"),
    [
        ("--quantize int8 --calibrate empty", 3, "The folder empty has no .npz file"),
        ("--quantize int4-weights --save-scales s.json", 2, "needs --quantize int8, fp8"),
        ("--quantize int8 --calibrate data --save-scales no/s.json", 2, "no is not a folder"),
        ("--quantize int8 --calibrate data --save-scales data/1.npz", 2, "already an input"),
        ("--quantize int8 --calibrate data --save-scales model.engine", 2, "or the output"),
    ],
)
def test_a_slip_is_refused_before_the_build(command, flags, code, complaint):
    ended = command(f"build model.mlir {flags}")
    assert ended.returncode == code
    assert ended.stderr.startswith("error: ")
    assert complaint in ended.stderr


def test_a_long_ranking_is_cut_after_the_last_layer_that_was_kept():
    def layer(k):
        is_kept = k >= 18
        return QuantizedLayer(
            name=f"layer{k}",
            op="dot_general",
            source={},
            shape=[64, 64],
            weights=None if is_kept else "int4",
            block_size=None if is_kept else 32,
            kept_for_accuracy=is_kept,
            added_error=k / 100,
        )

    found = Quantization(mode="int4-weights", layers=[*map(layer, range(30))])
    counts, _, first, *_, last, rest = quantization.as_lines(found, verbose=False)
    assert counts == "Quantized 18 of 30 layers: 18 with int4 weights."
    assert first == "  2.9e-01  layer29, kept in half precision"
    assert last == "  1.8e-01  layer18, kept in half precision"
    assert rest == "  ... and 18 more, which -v shows."
    every = [*quantization.as_lines(found, verbose=True)]
    assert "  0.0e+00  layer0" in every
    assert "  layer0: dot_general [64, 64], int4 weights, blocks of 32" in every
