"""The client of an hlo2trt service."""

import contextlib
import io
import os
import ssl
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlencode

import httpx
from pydantic import TypeAdapter

from hlo2trt.arrays import read_npz
from hlo2trt.builds import Build, BuildPage, Signature, Status
from hlo2trt.bundle import Bundle
from hlo2trt.calibration import Calibration
from hlo2trt.comparing import Diff, compare, subjects
from hlo2trt.errors import (
    BlobMissingError,
    BuildCancelledError,
    Error,
    EvictedError,
    InvalidRequestError,
    NotFoundError,
    UnavailableError,
    from_problem,
)
from hlo2trt.files import Content, Modules, Sample, StrPath, is_stream, names_zip, replacing
from hlo2trt.kernels import Gpu, KernelReport
from hlo2trt.manifest import Manifest, Target
from hlo2trt.progress import OnProgress, Progress, reporting
from hlo2trt.report import OpSupport, Plan
from hlo2trt.runs import RUN_REPORT, AttachedReport, Benchmark, Verification
from hlo2trt.status import ServiceStatus
from hlo2trt.submission import AnyOptions, Submission
from hlo2trt.transport import Transport
from hlo2trt.weights.files import WeightFiles

DEFAULT_URL = "http://127.0.0.1:8000"
POLL_SECONDS = 30
DRY_RUN_SECONDS = 2 * 3600
"""Its reply is silent while it waits for a worker, and while it runs."""

T = TypeVar("T")
BuildOrId = Build | str


class Client:
    """`url` and `api_key` default to `HLO2TRT_SERVER` and `HLO2TRT_API_KEY`.

    A call that cannot reach the service, or finds its queue full, is repeated for `retry_seconds`
    and never starts a build twice. Threads may share one client.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        retry_seconds: float = 30,
        verify: ssl.SSLContext | bool = True,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._transport = Transport(
            (url or os.environ.get("HLO2TRT_SERVER") or DEFAULT_URL).strip(),
            (api_key or os.environ.get("HLO2TRT_API_KEY", "")).strip(),
            retry_seconds,
            verify=verify,
            transport=transport,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def build(
        self,
        module: Modules,
        output: StrPath | None = None,
        options: AnyOptions = None,
        *,
        samples: Sequence[Sample] = (),
        weights: WeightFiles | None = None,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        progress: OnProgress | bool = False,
        calibration: Calibration | None = None,
        scales: Content | None = None,
    ) -> Build:
        """Builds the module, and raises its error if it fails. Ctrl-C cancels the build.

        `module` and `weights` may be several, and a weights file may be an index or a folder.
        An `output` that ends in `.zip` receives the bundle; any other, the one engine. With
        `keep_failed`, it is written before a failed check is raised. If the service finds an
        upload or the result damaged, it is sent or built again.

        To quantize activations, give `calibration`: any iterable of .npz files, folders of them
        and mappings of arrays. Or give the `scales` of an earlier build, as a path or bytes.
        """
        as_engine = output is not None and not names_zip(output)
        fields = {"labels": labels or {}, "single_engine": as_engine}
        request = Submission.of(
            module, options, weights, samples, name, calibration, scales, **fields
        )
        with reporting(progress) as report:

            def build_once() -> Build:
                build = self._submit(request, None, report)
                try:
                    build = self.wait(build, progress=progress and report)
                except KeyboardInterrupt:
                    with contextlib.suppress(Error):
                        self.cancel(build)
                    raise
                is_kept = build.options.get("keep_failed") and build.checks
                if output is not None and (build.status == "succeeded" or is_kept):
                    download = self.download_engine if as_engine else self.download_bundle
                    download(build, output, progress=report)
                if build.status != "succeeded":
                    cancelled = BuildCancelledError(f"Build {build.id} was cancelled.")
                    error = from_problem(build.error) if build.error else cancelled
                    error.build_id = build.id
                    raise error
                return build

            # What has gone into a pipe cannot be taken back.
            return _healing(build_once, result_too=output is None or not is_stream(output))

    def submit(
        self,
        module: Modules,
        options: AnyOptions = None,
        *,
        samples: Sequence[Sample] = (),
        weights: WeightFiles | None = None,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        single_engine: bool = False,
        idempotency_key: str | None = None,
        progress: OnProgress | bool = False,
        calibration: Calibration | None = None,
        scales: Content | None = None,
    ) -> Build:
        """Starts a build without waiting for it."""
        fields = {"labels": labels or {}, "single_engine": single_engine}
        request = Submission.of(
            module, options, weights, samples, name, calibration, scales, **fields
        )
        return self._submit(request, idempotency_key, progress)

    def wait(
        self, build: BuildOrId, *, timeout: float | None = None, progress: OnProgress | bool = False
    ) -> Build:
        """The build once it has ended, however it ended. Raises TimeoutError after `timeout`."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        build = build if isinstance(build, Build) else self.get(build)
        if progress and not build.finished:
            with reporting(progress) as report, contextlib.suppress(UnavailableError):
                self._follow(build, report, deadline)
        while not build.finished:
            left = max(deadline - time.monotonic(), 0)
            build = self.get(build, wait=min(left, POLL_SECONDS))
            if not (left or build.finished):
                raise TimeoutError(f"Build {build.id} is still {build.status}.")
        return build

    def get(self, build: BuildOrId, *, wait: float = 0) -> Build:
        patience = httpx.Timeout(wait + 60, connect=10)
        reply = self._transport.request(
            "GET", _path(build), params={"wait": wait}, timeout=patience
        )
        return Build.model_validate_json(reply)

    def builds(
        self,
        *,
        status: Status | Sequence[Status] | None = None,
        labels: Mapping[str, str] | None = None,
        search: str = "",
        evicted: bool | None = None,
    ) -> Iterator[Build]:
        """Every build that matches, newest first."""
        query = _filters(status, labels, search, evicted) | {"limit": 200}
        while True:
            yield from (page := self._page(query)).builds
            if not page.next_cursor:
                return
            query["cursor"] = page.next_cursor

    def count_builds(
        self,
        *,
        status: Status | Sequence[Status] | None = None,
        labels: Mapping[str, str] | None = None,
        search: str = "",
        evicted: bool | None = None,
    ) -> int:
        """How many `builds` would give."""
        page = self._page(_filters(status, labels, search, evicted) | {"limit": 1, "count": True})
        if page.total is None:  # An earlier release does not count.
            return sum(1 for _ in self.builds(status=status, labels=labels, search=search))
        return page.total

    def _page(self, query: dict[str, Any]) -> BuildPage:
        reply = self._transport.request("GET", "/v1/builds", params=query)
        return BuildPage.model_validate_json(reply)

    def cancel(self, build: BuildOrId) -> Build:
        return Build.model_validate_json(self._transport.request("POST", _path(build, "/cancel")))

    def retry(self, build: BuildOrId) -> Build:
        """Starts a new build from the uploads and options of one that has ended."""
        headers = {"Idempotency-Key": uuid.uuid4().hex}
        reply = self._transport.request("POST", _path(build, "/retry"), headers=headers)
        return Build.model_validate_json(reply)

    def delete(self, build: BuildOrId) -> None:
        self._transport.request("DELETE", _path(build))

    def download_engine(
        self, build: BuildOrId, path: StrPath, *, progress: OnProgress | bool = False
    ) -> None:
        """`path` is written whole, with its checksum verified, or not at all."""
        self._save(_path(build, "/engine"), path, progress)

    def download_bundle(
        self, build: BuildOrId, path: StrPath, *, progress: OnProgress | bool = False
    ) -> None:
        self._save(_path(build, "/bundle"), path, progress)

    def download_triton(
        self,
        build: BuildOrId,
        path: StrPath,
        name: str = "model",
        *,
        batching: bool = True,
        progress: OnProgress | bool = False,
    ) -> None:
        """A zip of a model repository. Triton needs one engine, built by classic TensorRT."""
        query = urlencode({"name": name, "batching": str(batching).lower()})
        self._save(_path(build, f"/triton?{query}"), path, progress)

    def download_scales(self, build: BuildOrId, path: StrPath) -> None:
        """What calibration found. A later build takes the file as `scales`."""
        self._save(_path(build, "/scales"), path, False)

    def get_scales(self, build: BuildOrId) -> bytes:
        """The bytes of that file, which `scales` takes too."""
        return self._fetch(_path(build, "/scales")).getvalue()

    def get_manifest(self, build: BuildOrId) -> Manifest:
        return Manifest.model_validate_json(self._fetch(_path(build, "/manifest")).getvalue())

    def get_plan(self, build: BuildOrId) -> Plan:
        return Plan.model_validate_json(self._fetch(_path(build, "/plan")).getvalue())

    def get_kernels(
        self, build: BuildOrId, gpu: str | None = None, *, entry: str | None = None
    ) -> KernelReport:
        """An entry's kernels, advice on them, and their estimated time on one of `gpus()`."""
        query = {name: x for name, x in {"gpu": gpu, "entry": entry}.items() if x}
        reply = self._transport.request("GET", _path(build, "/kernels"), params=query)
        return KernelReport.model_validate_json(reply)

    def diff(
        self, a: Build | Bundle | StrPath, b: Build | Bundle | StrPath, *, gpu: str | None = None
    ) -> Diff:
        """Two builds or bundles side by side. A string is a build's id, unless it is a path."""
        return compare(self._subject(a), self._subject(b), gpu)

    def get_log(self, build: BuildOrId) -> str:
        return self._transport.request("GET", _path(build, "/log")).decode()

    def get_sample(self, build: BuildOrId, sample: int = 0) -> dict[str, Any]:
        """The arrays of one of the samples that were sent with the build."""
        return read_npz(self._fetch(_path(build, f"/samples/{sample:d}")))

    def get_outputs(self, build: BuildOrId, sample: int = 0) -> dict[str, Any]:
        """The arrays that the build computed for one of its samples."""
        return read_npz(self._fetch(_path(build, f"/samples/{sample:d}/outputs")))

    def attach_report(self, build: BuildOrId, report: Verification | Benchmark) -> AttachedReport:
        """Keeps a report on the build's own bundle with it. A repeat makes no second copy."""
        body, headers = report.model_dump_json(), {"Content-Type": "application/json"}
        route = _path(build, "/reports")
        reply = self._transport.request("POST", route, content=body, headers=headers)
        return AttachedReport.model_validate_json(reply)

    def get_report(
        self, build: BuildOrId, report: AttachedReport | str
    ) -> Verification | Benchmark:
        reply = self._transport.request("GET", _report_path(build, report))
        return RUN_REPORT.validate_json(reply)

    def get_reports(self, build: BuildOrId) -> dict[str, Verification | Benchmark]:
        """Each in full, by its id, in the order that they were attached."""
        found = {}
        for attached in self.get(build).reports:
            with contextlib.suppress(NotFoundError):  # It has just been deleted.
                found[attached.id] = self.get_report(build, attached)
        return found

    def delete_report(self, build: BuildOrId, report: AttachedReport | str) -> None:
        self._transport.request("DELETE", _report_path(build, report))

    def plan(
        self,
        module: Modules,
        options: AnyOptions = None,
        *,
        weights: WeightFiles | None = None,
        progress: OnProgress | bool = False,
    ) -> Plan:
        """A dry run: how the module would be split, and why."""
        request = Submission.of(module, options, weights)
        return Plan.model_validate_json(self._dry_run("/v1/plans", request, progress))

    def signature(self, module: Modules, options: AnyOptions = None) -> Signature:
        """The module's inputs as it declares them, and so which of them need bounds."""
        request = Submission.of(module, options)
        return Signature.model_validate_json(self._dry_run("/v1/signatures", request, False))

    def targets(self) -> list[Target]:
        return TypeAdapter(list[Target]).validate_json(
            self._transport.request("GET", "/v1/targets")
        )

    def gpus(self) -> list[Gpu]:
        return TypeAdapter(list[Gpu]).validate_json(self._transport.request("GET", "/v1/gpus"))

    def ops(self) -> list[OpSupport]:
        return TypeAdapter(list[OpSupport]).validate_json(self._transport.request("GET", "/v1/ops"))

    def status(self) -> ServiceStatus:
        return ServiceStatus.model_validate_json(self._transport.request("GET", "/v1/status"))

    def _subject(self, given: Build | Bundle | StrPath) -> subjects.Subject:
        if not (isinstance(given, Build) or subjects.is_id(given)):
            return subjects.of_bundle(given)
        build = self.get(given if isinstance(given, Build) else str(given))
        return subjects.of_build(
            build, lambda: self.get_manifest(build), lambda x: self.get_kernels(build, entry=x)
        )

    def _submit(
        self, request: Submission, idempotency_key: str | None, progress: OnProgress | bool
    ) -> Build:
        self._upload(request, progress)
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        post = partial(self._transport.request, "POST", "/v1/builds", headers=headers)
        try:
            reply = post(json=request.body)
        except InvalidRequestError as error:
            if "file_names" not in error.detail:
                raise
            reply = post(json=request.unnamed_body)
        return Build.model_validate_json(reply)

    def _dry_run(self, path: str, request: Submission, progress: OnProgress | bool) -> bytes:
        def once() -> bytes:
            self._upload(request, progress)
            body, patience = request.unnamed_body, httpx.Timeout(60, read=DRY_RUN_SECONDS)
            return self._transport.request("POST", path, json=body, timeout=patience)

        return _healing(once)

    def _upload(self, request: Submission, progress: OnProgress | bool) -> None:
        """Sends the files that the service lacks."""
        with reporting(progress) as report:
            for upload in request.uploads:
                self._transport.upload(upload, report)

    def _follow(self, build: Build, report: OnProgress, deadline: float) -> None:
        event, now = "", _progress(build)
        data: list[str] = []
        with self._transport.stream("GET", _path(build, "/events")) as response:
            for line in response.iter_lines():
                field, _, value = line.partition(": ")
                if field == "event":
                    event, data = value, []
                elif field == "data":
                    data.append(value)
                elif not line and event == "build":
                    report(now := _progress(Build.model_validate_json(data[0])))
                elif not line and event == "log":
                    report(replace(now, log="\n".join([*data, ""])))
                event = event if line else ""
                if time.monotonic() > deadline:
                    return

    def _save(self, route: str, path: StrPath, progress: OnProgress | bool) -> None:
        with replacing(path) as file, reporting(progress) as report:
            self._transport.download(route, file, report)

    def _fetch(self, route: str) -> io.BytesIO:
        self._transport.download(route, buffer := io.BytesIO(), lambda _: None)
        buffer.seek(0)
        return buffer


def _healing(once: Callable[[], T], *, result_too: bool = True) -> T:
    """The service drops a damaged file when it finds it: first the uploads, then the result."""
    healed = (BlobMissingError, EvictedError) if result_too else (BlobMissingError,)
    for _ in range(2):
        with contextlib.suppress(*healed):
            return once()
    return once()


def _filters(
    status: Status | Sequence[Status] | None,
    labels: Mapping[str, str] | None,
    search: str,
    evicted: bool | None,
) -> dict[str, Any]:
    pairs = [f"{key}={value}" for key, value in (labels or {}).items()]
    query = {"status": status or [], "label": pairs, "search": search}
    return query if evicted is None else query | {"evicted": evicted}


def _path(build: BuildOrId, rest: str = "") -> str:
    return f"/v1/builds/{_quoted_id(build, 'build')}{rest}"


def _report_path(build: BuildOrId, report: AttachedReport | str) -> str:
    return _path(build, f"/reports/{_quoted_id(report, 'report')}")


def _quoted_id(given: Build | AttachedReport | str, what: str) -> str:
    found = given if isinstance(given, str) else given.id
    if not found.strip("."):
        raise InvalidRequestError(f"{found!r} is not a {what}'s id.")
    return quote(found, safe="")


def _progress(build: Build) -> Progress:
    if not build.stages:
        return Progress("read" if build.started_at else "queued")
    stage = build.stages[-1]
    return Progress(stage.name, done=stage.done or 0, total=stage.total)
