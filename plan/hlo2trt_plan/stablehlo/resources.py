"""Finds tensor data and strings that jaxlib has no accessor for in MLIR bytecode.

The layout is that of mlir.llvm.org/docs/BytecodeFormat.
"""

from hlo2trt.errors import InvalidModuleError
from hlo2trt.formats import GET_IT_AGAIN

_STRINGS, _ATTRIBUTES, _ATTRIBUTE_OFFSETS, _RESOURCES, _RESOURCE_OFFSETS = 0, 2, 3, 5, 6
_PROPERTIES, _FIRST_WITH_PROPERTIES = 8, 5
_BLOB = 0


class _Cursor:
    def __init__(self, data: memoryview, start: int, end: int) -> None:
        self.data, self.at, self.end = data, start, end
        self.header = start
        """Where its section begins."""

    def take(self, count: int) -> memoryview:
        if self.at + count > self.end:
            raise InvalidModuleError(f"The bytecode is cut short or damaged. {GET_IT_AGAIN}")
        self.at += count
        return self.data[self.at - count : self.at]

    def part(self, count: int) -> "_Cursor":
        self.take(count)
        return _Cursor(self.data, self.at - count, self.at)

    def number(self) -> int:
        """A varint, whose trailing zero bits count its further bytes."""
        first = self.take(1)[0]
        if first == 0:
            return int.from_bytes(self.take(8), "little")
        length = (first & -first).bit_length()
        return int.from_bytes(bytes([first]) + self.take(length - 1), "little") >> length

    def align(self, alignment: int) -> None:
        self.take(-self.at % max(alignment, 1))


def blobs(bytecode: memoryview) -> dict[str, memoryview]:
    """Views of the `dense_resource` blobs, by key."""
    sections = _sections(_Cursor(bytecode, 4, len(bytecode)))
    if not sections.keys() >= {_STRINGS, _RESOURCES, _RESOURCE_OFFSETS}:
        return {}
    keys = dict(enumerate(strings(bytecode)))
    offsets, found = sections[_RESOURCE_OFFSETS], {}
    offsets.number()  # how many groups belong to no dialect
    while offsets.at < offsets.end:
        offsets.number()  # the group's owner
        for _ in range(offsets.number()):
            key, entry = offsets.number(), sections[_RESOURCES].part(offsets.number())
            if offsets.take(1)[0] == _BLOB and entry.at < entry.end and key in keys:
                alignment, size = entry.number(), entry.number()
                entry.align(alignment)
                found[keys[key].decode(errors="replace")] = entry.take(size)
    return found


def largest_attribute(bytecode: memoryview) -> memoryview:
    """Its encoding, which for a `dense` tensor ends with the data."""
    sections = _sections(_Cursor(bytecode, 4, len(bytecode)))
    offsets, entries = sections[_ATTRIBUTE_OFFSETS], list[memoryview]()
    count = offsets.number() + offsets.number()  # of attributes, and of types
    while len(entries) < count:
        offsets.number()  # the group's dialect
        for _ in range(offsets.number()):
            entries.append(sections[_ATTRIBUTES].take(offsets.number() >> 1))
    return max(entries, key=len)


def is_whole(bytecode: memoryview) -> bool:
    """Whether each section that it needs is there to its end. MLIR writes properties last."""
    try:
        sections = _sections(_Cursor(bytecode, 4, len(bytecode)))
    except InvalidModuleError:
        return False
    has_properties = _Cursor(bytecode, 4, len(bytecode)).number() >= _FIRST_WITH_PROPERTIES
    return sections.keys() >= {_STRINGS, *[_PROPERTIES] * has_properties}


def _sections(file: _Cursor) -> dict[int, _Cursor]:
    file.number()  # the version
    while file.take(1)[0]:  # the producer's name
        pass
    sections = {}
    while file.at < file.end:
        start, header, length = file.at, file.take(1)[0], file.number()
        if header & 0x80:
            file.align(file.number())
        sections[header & 0x7F] = section = file.part(length)
        section.header = start
    return sections


def strings(bytecode: memoryview) -> list[bytes]:
    section = _sections(_Cursor(bytecode, 4, len(bytecode)))[_STRINGS]
    lengths = [section.number() for _ in range(section.number())]
    return [bytes(section.take(length)[:-1]) for length in reversed(lengths)]


def with_strings(bytecode: memoryview, texts: list[bytes]) -> bytes:
    """MLIR writes them after the resources, whose alignment therefore stays."""
    old = _sections(_Cursor(bytecode, 4, len(bytecode)))[_STRINGS]
    lengths = (len(text) + 1 for text in reversed(texts))
    new = b"".join([*map(_number, (len(texts), *lengths)), *(text + b"\0" for text in texts)])
    header = bytes([_STRINGS]) + _number(len(new))
    return b"".join([bytecode[: old.header], header, new, bytecode[old.end :]])


def _number(value: int) -> bytes:
    """A varint in its longest form."""
    return b"\0" + value.to_bytes(8, "little")
