"""Writes .litertlm files, and what goes into them beside the model."""

import struct
import zlib

import flatbuffers

TFLITE, SENTENCEPIECE, METADATA, HUGGING_FACE = 3, 4, 5, 6
PREFILL_DECODE = "tf_lite_prefill_decode"


def _table(builder, *fields):
    """A field is None, or a kind of slot with its value."""
    builder.StartObject(len(fields))
    for number, field in enumerate(fields):
        if field:
            getattr(builder, f"Prepend{field[0]}Slot")(number, field[1], 0)
    return builder.EndObject()


def _tables(builder, tables):
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return "UOffsetTRelative", builder.EndVector()


def header(places):
    """For sections given as (kind, model type, begin, end)."""
    builder, objects = flatbuffers.Builder(), []
    for kind, model_type, begin, end in places:
        items = []
        for pair in [("backend_constraint", "cpu"), ("model_type", model_type)] if model_type else []:
            key, text = (("UOffsetTRelative", builder.CreateString(x)) for x in pair)
            items.append(_table(builder, key, ("Uint8", 9), ("UOffsetTRelative", _table(builder, text))))
        objects.append(
            _table(builder, _tables(builder, items), ("Uint64", begin), ("Uint64", end), ("Uint8", kind))
        )
    builder.Finish(_table(builder, None, ("UOffsetTRelative", _table(builder, _tables(builder, objects)))))
    flat = bytes(builder.Output())
    return b"LITERTLM" + struct.pack("<3I4xQ", 1, 7, 0, 32 + len(flat)) + flat


def container(*sections, block=1024):
    """For sections given as (kind, model type, content)."""
    places, body = [], b""
    for kind, model_type, content in sections:
        body = body.ljust(-(-len(body) // block) * block, b"\0")
        places.append((kind, model_type, block + len(body), block + len(body := body + bytes(content))))
    return header(places).ljust(block, b"\0") + body


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def message(*fields):
    """A protocol buffer, from pairs of a number and an int, a float, a text, bytes or a list of ints."""
    content = b""
    for number, value in fields:
        if isinstance(value, int):
            content += _varint(number << 3) + _varint(value)
        elif isinstance(value, float):
            content += _varint(number << 3 | 5) + struct.pack("<f", value)
        else:
            value = b"".join(map(_varint, value)) if isinstance(value, list) else value
            value = value.encode() if isinstance(value, str) else value
            content += _varint(number << 3 | 2) + _varint(len(value)) + value
    return content


def metadata(start=None, stops=(), template="", affixes=(), context=0, suppressed=()):
    """Tokens are a text or a list of ids. `affixes` has a prefix and a suffix for user, model and system."""

    def tokens(value):
        return message((2, value) if isinstance(value, str) else (1, message((1, value))))

    fields = [(1, tokens(start))] if start else []
    fields += [(2, tokens(stop)) for stop in stops]
    fields += [(3, message((role, message(*enumerate(pair, 1))))) for role, pair in enumerate(affixes, 1)]
    fields += [
        (4, message((1, 2), (3, 0.9))),
        (5, context),
        (7, template),
        (9, message((1, list(suppressed)))),
    ]
    return METADATA, "", message(*fields)


def hugging_face(text):
    return HUGGING_FACE, "", struct.pack("<Q", len(text.encode())) + zlib.compress(text.encode())
