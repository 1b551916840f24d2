"""Names a file that was sent in place of another, by how it starts."""

import re
from pathlib import Path

HEAD_BYTES = 4096
ZIP_START = b"PK\3\4"
SAFETENSORS, ZIP = "a safetensors file of weights", "a zip archive, such as an .npz file"
ENGINE = "a TensorRT engine"
GET_IT_AGAIN = "Write or copy it again, and check that the copy is as large as the original."
_TEXT = rb"(\xef\xbb\xbf)?\s*+"
_FORMATS = {
    rb"\Z": "empty",
    rb'.{4}\0{4}\{\s*["}]': SAFETENSORS,
    ZIP_START + rb".{26}[^/]*/data\.pkl": "a PyTorch checkpoint, which is a pickle",
    ZIP_START: ZIP,
    rb"\x80[\x02-\x05](?!\0\0)": "a Python pickle",
    rb"\x93NUMPY": "a .npy file, which holds one array and no name",
    rb"\x89HDF": "an HDF5 file",
    rb"GGUF": "a GGUF file",
    rb"....TFL3": "a TensorFlow Lite model",
    rb"\x08[\x01-\x20][\x12\x1a\x28\x3a\x42]": "an ONNX model",
    rb"[vf]trt": ENGINE,
    rb"\x1f\x8b": "compressed with gzip; decompress it first",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd; decompress it first",
    rb"\xfd7zXZ": "compressed with xz; decompress it first",
    rb"BZh[1-9]": "compressed with bzip2; decompress it first",
    rb"\x04\x22\x4d\x18": "compressed with LZ4; decompress it first",
    rb"7z\xbc\xaf": "a 7z archive; unpack it first",
    rb"Rar!\x1a": "a RAR archive; unpack it first",
    rb".{257}ustar(  )?\0": "a tar archive; unpack it first",
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "UTF-32 text; save it as UTF-8",
    rb"\xff\xfe|\xfe\xff|([\t-~]\0){8}|(\0[\t-~]){8}": "UTF-16 text; save it as UTF-8",
    _TEXT + rb"version https://(git-lfs|hawser)": (
        "a Git LFS pointer, not the file that it points to; fetch that with `git lfs pull`"
    ),
    _TEXT + rb"(?i:<(!doctype html|html|head|body|!--))": (
        "an HTML page; download the raw file, not the page that shows it"
    ),
    _TEXT + rb"<\?xml": "an XML document, such as a server's error in place of a download",
    _TEXT + rb'\{\s*"': "JSON",
    _TEXT + rb"\{\\rtf": "rich text; save it as plain text",
    _TEXT + rb"(HloModule|ENTRY) ": "XLA's HLO text; ask JAX for `.lower(...).as_text()` instead",
    _TEXT + rb"([^\0]*\n[ \t]*)?(```|~~~)": (
        "Markdown; keep only what is inside its code fence, without the ``` lines"
    ),
}


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def mistaken(head: bytes, expected: str | None = None) -> str | None:
    """What the file is, to follow "It is", unless that is unknown or `expected`."""
    names = (name for start, name in _FORMATS.items() if re.match(start, head, re.DOTALL))
    return None if (name := next(names, None)) == expected else name
