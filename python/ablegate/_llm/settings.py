"""What generating needs besides the model: from a .litertlm file's sections, or from a tokenizer's files."""

import codecs
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._library import Error, Section
from .protobuf import Message
from .tokenizer import HuggingFaceTokenizer, SentencePieceTokenizer, Tokenizer

TFLITE, SENTENCEPIECE, METADATA, HUGGING_FACE = 3, 4, 5, 6  # kinds of section
LARGEST_TOKENIZER = 1 << 30


@dataclass
class Settings:
    tokenizer: Tokenizer
    start: list[int] = field(default_factory=list)  # opens every prompt
    stops: list[str | list[int]] = field(default_factory=list)  # any of them ends a reply
    suppressed: list[int] = field(default_factory=list)  # never sampled
    template: str = ""  # in Jinja
    affixes: dict[str, tuple[str, str]] = field(default_factory=dict)  # or by role, around each message
    context: int = 0


# ---- A .litertlm file. Its metadata is a protocol buffer; these are the numbers of its fields.

START, STOPS, AFFIXES, CONTEXT, TEMPLATE, SUPPRESSED = 1, 2, 3, 5, 7, 9
ROLES = {"user": 1, "assistant": 2, "system": 3}
PREFIX, SUFFIX = 1, 2
TOKEN_IDS, TOKEN_TEXT, IDS = 1, 2, 1


def _tokens(union: Message) -> str | list[int]:
    return union.text(TOKEN_TEXT) or union.message(TOKEN_IDS).integers(IDS)


def _read_metadata(metadata: Message, tokenizer: Tokenizer) -> Settings:
    start, affixes = _tokens(metadata.message(START)), metadata.message(AFFIXES)
    by_role = {role: affixes.message(number) for role, number in ROLES.items() if affixes.strings[number]}
    return Settings(
        tokenizer,
        start=tokenizer.encode(start) if isinstance(start, str) else start,
        stops=[_tokens(Message(stop)) for stop in metadata.strings[STOPS]],
        suppressed=metadata.message(SUPPRESSED).integers(IDS),
        template=metadata.text(TEMPLATE),
        affixes={role: (pair.text(PREFIX), pair.text(SUFFIX)) for role, pair in by_role.items()},
        context=max(metadata.integers(CONTEXT), default=0),
    )


def _inflate(content: bytes) -> bytes:
    """Its size in 8 bytes, and then zlib's stream."""
    try:
        return zlib.decompressobj().decompress(content[8:], LARGEST_TOKENIZER)
    except zlib.error as problem:
        raise Error(f"the tokenizer is damaged: {problem}") from None


def from_sections(sections: Sequence[Section]) -> Settings:
    own = {x.kind: x for x in reversed(sections) if x.model_type in ("", "tf_lite_prefill_decode")}
    tokenizer: Tokenizer
    if SENTENCEPIECE in own:
        tokenizer = SentencePieceTokenizer(bytes(own[SENTENCEPIECE]))
    elif HUGGING_FACE in own:
        tokenizer = HuggingFaceTokenizer(_inflate(bytes(own[HUGGING_FACE])))
    else:
        raise Error("the file holds no tokenizer; give the path of one as `tokenizer`")
    if METADATA not in own:
        return Settings(tokenizer, start=tokenizer.start)
    try:
        return _read_metadata(Message(bytes(own[METADATA])), tokenizer)
    except ValueError as problem:
        raise Error(f"the metadata is damaged: {problem}") from None


# ---- A folder as Hugging Face saves it


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as problem:
        raise Error(f"{path} is damaged: {problem}") from None


def _open_tokenizer(path: Path) -> Tokenizer:
    if path.is_dir():
        found = [x for name in ("tokenizer.json", "tokenizer.model") if (x := path / name).exists()]
        if not found:
            raise Error(f"{path} holds neither tokenizer.json nor tokenizer.model")
        path = found[0]
    try:
        content = path.read_bytes()
    except OSError as problem:
        raise Error(f"{path}: {problem.strerror}") from None
    is_json = content.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    return HuggingFaceTokenizer(content) if is_json else SentencePieceTokenizer(content)


def from_files(path: Path) -> Settings:
    """`path` is a tokenizer's file, or its folder. The template and the stop tokens may lie beside it."""
    tokenizer, folder = _open_tokenizer(path), path if path.is_dir() else path.parent
    config, generation = (_read_json(folder / f"{name}_config.json") for name in ("tokenizer", "generation"))
    template = config.get("chat_template") or ""
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default", "")
    if (own_file := folder / "chat_template.jinja").exists():
        template = own_file.read_text("utf-8-sig")
    first, last = (
        x["content"] if isinstance(x, dict) else x for x in map(config.get, ("bos_token", "eos_token"))
    )
    ends = generation.get("eos_token_id")
    ends = [ends] if isinstance(ends, int) else ends or []
    return Settings(
        tokenizer,
        start=tokenizer.encode(first) if first and "bos_token" in template else tokenizer.start,
        stops=[*([last] if last else []), *([end] for end in ends)],
        suppressed=generation.get("suppress_tokens") or [],
        template=template,
    )
