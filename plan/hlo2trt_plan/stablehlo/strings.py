"""MLIR's strings are any bytes, but jaxlib aborts on one that is not UTF-8.

So before a module is parsed, each stray byte is spelt as U+FFFD and its two hex digits.
"""

import re

from hlo2trt.errors import InvalidModuleError
from hlo2trt_plan.stablehlo import resources

_MARK, _PRINTED_MARK = "\ufffd", r"\EF\BF\BD"
_STRAY = re.compile(f"[\udc80-\udcff{_MARK}]")  # the mark too, so that all can be undone
_BEYOND_ASCII = re.compile(r"\\\\|(?:\\[89a-fA-F][0-9a-fA-F]|[^\0-\x7f])++")


def in_text(text: str) -> str:
    """Its stray bytes are escapes, or have been decoded with `surrogateescape`."""

    def respelt(run: re.Match[str]) -> str:
        marked = _marked(unescaped(run[0]))
        return marked if _MARK in marked else run[0]

    return text if text.isascii() and "\\" not in text else _BEYOND_ASCII.sub(respelt, text)


def in_bytecode(bytecode: memoryview) -> bytes | None:
    """None if it can be parsed as it is, or is damaged, of which MLIR will tell."""
    try:
        given = resources.strings(bytecode)
        marked = [_marked(each).encode() for each in given]
        return None if marked == given else resources.with_strings(bytecode, marked)
    except (InvalidModuleError, KeyError):
        return None


def original(string: str) -> bytes:
    """The bytes that the module has."""
    pattern = f"{_MARK}([89A-F][0-9A-F])".encode()
    return re.sub(pattern, lambda found: bytes.fromhex(found[1].decode()), string.encode())


def as_original(printed: str) -> str:
    """What MLIR printed, with those bytes as escapes."""
    return printed.replace(_PRINTED_MARK, "\\")


def unescaped(literal: str) -> bytes:
    """Of the escapes that MLIR prints."""

    def byte(escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        return bytes.fromhex(code.decode()) if len(code) == 2 else code

    return re.sub(rb"\\([0-9a-fA-F]{2}|\\)", byte, literal.encode(errors="surrogateescape"))


def _marked(data: bytes) -> str:
    def spelt(stray: re.Match[str]) -> str:
        return "".join(f"{_MARK}{x:02X}" for x in stray[0].encode(errors="surrogateescape"))

    return _STRAY.sub(spelt, data.decode(errors="surrogateescape"))
