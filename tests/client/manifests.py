"""Small manifests and bundles, written out by hand."""

import hashlib
import zipfile

from hlo2trt.manifest import Manifest, Segment, SegmentInput, Size, Target, TensorSpec


def tensor(name, *shape, dtype="float32", engine_dtype=None, **segment_fields):
    return SegmentInput(
        name=name,
        dtype=dtype,
        engine_dtype=engine_dtype or dtype,
        shape=list(shape),
        max_shape=[size if isinstance(size, int) else 64 for size in shape],
        **segment_fields,
    )


def segment(inputs, outputs, *, backend="tensorrt", content=b"", file="0.bin", **fields):
    return Segment(
        backend=backend,
        file=file,
        sha256=hashlib.sha256(content).hexdigest(),
        bytes=len(content),
        inputs=inputs,
        outputs=_plain(outputs),
        **{"profiles": [{}], "free": []} | fields,
    )


def manifest(inputs, outputs, segments=None, *, sizes=(), backend="tensorrt-rtx", **fields):
    """`sizes` are (name, tensor, axis) or `Size`. Without `segments`, one engine does it all."""
    fields = {"profiles": [{}], "assertions": [], "options": {}} | fields
    return Manifest(
        inputs=_plain(inputs),
        outputs=_plain(outputs),
        segments=segments or [segment(inputs, outputs, profiles=[{}] * len(fields["profiles"]))],
        sizes=[
            size if isinstance(size, Size) else Size(name=size[0], tensor=size[1], axis=size[2])
            for size in sizes
        ],
        target=Target(backend=backend, version="1.2.3"),
        versions={},
        **fields,
    )


def write_bundle(path, described, files):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", described.model_dump_json())
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def _plain(specs):
    return [TensorSpec(**spec.model_dump()) for spec in specs]
