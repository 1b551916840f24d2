"""Finds tensor data that jaxlib has no accessor for in MLIR bytecode.

The layout is that of mlir.llvm.org/docs/BytecodeFormat.
"""

from hlo2trt.errors import InvalidModuleError

_STRINGS, _ATTRIBUTES, _ATTRIBUTE_OFFSETS, _RESOURCES, _RESOURCE_OFFSETS = 0, 2, 3, 5, 6
_BLOB = 0


class _Cursor:
    def __init__(self, data: memoryview, start: int, end: int) -> None:
        self.data, self.at, self.end = data, start, end

    def take(self, count: int) -> memoryview:
        if self.at + count > self.end:
            raise InvalidModuleError("The bytecode ends in the middle of its weights.")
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
    strings = _strings(sections[_STRINGS])
    offsets, found = sections[_RESOURCE_OFFSETS], {}
    offsets.number()  # how many groups belong to no dialect
    while offsets.at < offsets.end:
        offsets.number()  # the group's owner
        for _ in range(offsets.number()):
            key, entry = offsets.number(), sections[_RESOURCES].part(offsets.number())
            if offsets.take(1)[0] == _BLOB and entry.at < entry.end and key in strings:
                alignment, size = entry.number(), entry.number()
                entry.align(alignment)
                found[strings[key]] = entry.take(size)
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


def _sections(file: _Cursor) -> dict[int, _Cursor]:
    file.number()  # the version
    while file.take(1)[0]:  # the producer's name
        pass
    sections = {}
    while file.at < file.end:
        header, length = file.take(1)[0], file.number()
        if header & 0x80:
            file.align(file.number())
        sections[header & 0x7F] = file.part(length)
    return sections


def _strings(section: _Cursor) -> dict[int, str]:
    lengths = [section.number() for _ in range(section.number())]
    texts = (bytes(section.take(length)[:-1]) for length in reversed(lengths))
    return {index: text.decode(errors="replace") for index, text in enumerate(texts)}
