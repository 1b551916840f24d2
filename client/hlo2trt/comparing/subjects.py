"""What is known of one side of a comparison: a bundle, a bare engine or a build."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hlo2trt import formats, summaries
from hlo2trt.builds import Build
from hlo2trt.bundle import Bundle
from hlo2trt.errors import EvictedError
from hlo2trt.figures import Accuracy, KernelFigures
from hlo2trt.files import StrPath, printable
from hlo2trt.kernels import KernelReport, file_of_kernels
from hlo2trt.manifest import Manifest, Target
from hlo2trt.options import Options

NOT_RECORDED = "not recorded"


@dataclass
class Subject:
    name: str
    build: str | None = None
    manifest: Manifest | None = None
    missing: str = NOT_RECORDED
    """What stands in for the values that it lacks."""
    note: str | None = None
    """What is wrong with it or missing from it, to follow `A` or `B`."""
    target: Target | None = None
    options: dict[str, Any] | None = None
    entries: list[str] = field(default_factory=list)
    kernels: dict[str, KernelFigures] = field(default_factory=dict)
    accuracy: dict[str, dict[str, Accuracy]] = field(default_factory=dict)
    engine_bytes: int | None = None
    """Of a bare engine."""


def is_id(given: Bundle | StrPath) -> bool:
    """Whether it is spelt as a build's id, and names no file or folder."""
    if not (isinstance(given, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", given)):
        return False
    return not Path(given).exists()


def of_bundle(bundle: Bundle | StrPath) -> Subject:
    if not isinstance(bundle, Bundle):
        path = Path(bundle)
        if path.is_file() and formats.mistaken(formats.head_of(path)) == formats.ENGINE:
            note = (
                "is a bare engine, which tells only its size. "
                "Build with -o NAME.zip to get a bundle."
            )
            size = path.stat().st_size
            return Subject(
                printable(str(path)), missing="no manifest", note=note, engine_bytes=size
            )
        bundle = Bundle(path)
    return _of_manifest(printable(str(bundle.path)), bundle.manifest)


def of_build(
    build: Build,
    get_manifest: Callable[[], Manifest],
    get_kernels: Callable[[str | None], KernelReport],
) -> Subject:
    """What an earlier release's manifest lacks, its build may still have."""
    files, subject = {file.name for file in build.files}, _without_files(build)
    with suppress(EvictedError):
        if "manifest.json" in files:
            subject = _of_manifest(build.name, get_manifest())
            for entry, asked in zip(subject.entries, [None, *subject.entries[1:]]):
                if entry not in subject.kernels and file_of_kernels(asked) in files:
                    subject.kernels[entry] = summaries.of_kernels(get_kernels(asked))
    subject.build = build.id
    subject.accuracy = summaries.of_checks(build.checks, subject.entries or ["main"])
    subject.entries = subject.entries or [*subject.accuracy]
    return subject


def _of_manifest(name: str, manifest: Manifest) -> Subject:
    notes = {
        "failed its check, and was kept by keep_failed.": manifest.failed_check,
        "comes from an earlier release, which recorded less. Build it again for the rest.": (
            not manifest.digests
        ),
    }
    return Subject(
        name,
        manifest=manifest,
        note=" It ".join(note for note, holds in notes.items() if holds) or None,
        target=manifest.target,
        options=manifest.options,
        entries=manifest.entry_names,
        kernels=dict(manifest.kernels),
        accuracy=manifest.accuracy,
    )


def _without_files(build: Build) -> Subject:
    if build.status == "succeeded":
        missing, note = "evicted", "has had its files evicted. Build it again for the rest."
    elif not build.finished:
        missing, note = "not finished", f"is still {build.status}, so only its options are known."
    else:
        error = build.error and build.error.detail.partition("\n")[0][:500]
        missing, note = "not built", f"failed: {error}" if error else "was cancelled."
    options = build.options
    with suppress(ValidationError):  # A later release's options stay as they came.
        options = Options.model_validate(options).model_dump(mode="json")
    return Subject(
        build.name,
        missing=missing,
        note=note,
        target=build.target,
        options=options,
        entries=build.entries,
    )
