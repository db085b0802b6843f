"""Reads a protocol buffer. What is malformed raises ValueError."""

import io
from collections import defaultdict

VARINT, SIZED = 0, 2  # wire types
FIXED_SIZES = {1: 8, 5: 4}  # of the others


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        (byte,) = stream.read(1) or b"\x80"
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("a number is cut short")


class Message:
    """A protocol buffer's fields, without its schema. One that is absent reads as empty."""

    def __init__(self, content: bytes) -> None:
        self.numbers: dict[int, list[int]] = defaultdict(list)
        self.strings: dict[int, list[bytes]] = defaultdict(list)
        stream = io.BytesIO(content)
        while stream.tell() < len(content):
            number, wire_type = divmod(_varint(stream), 8)
            if wire_type == VARINT:
                self.numbers[number].append(_varint(stream))
                continue
            size = _varint(stream) if wire_type == SIZED else FIXED_SIZES.get(wire_type, len(content))
            if size > len(content) - stream.tell():
                raise ValueError(f"field {number} is cut short")
            self.strings[number].append(stream.read(size))

    def text(self, number: int) -> str:
        return b"".join(self.strings[number][-1:]).decode()

    def message(self, number: int) -> "Message":
        return Message(b"".join(self.strings[number]))

    def integers(self, number: int) -> list[int]:
        """A repeated int32, packed or not. Negative values, which no token or length is, are left out."""
        values, packed = list(self.numbers[number]), b"".join(self.strings[number])
        stream = io.BytesIO(packed)
        while stream.tell() < len(packed):
            values.append(_varint(stream))
        return [value for value in values if value < 2**31]
