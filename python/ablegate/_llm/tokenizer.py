"""Hugging Face's and SentencePiece's tokenizers, behind one interface."""

import importlib
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Protocol

from .._library import Error


def optional_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as missing:
        raise Error(f"generating text needs {missing.name}: pip install 'ablegate[llm]'") from None


class Tokenizer(Protocol):
    specials: dict[str, int]  # the tokens that stand for no text, such as the end of a turn
    start: list[int]  # what the tokenizer itself would put before a text
    end: list[int]  # the token that ends a text, if it knows of one

    def encode(self, text: str) -> list[int]:
        """Finds the special tokens in the text, and adds none."""

    def decode(self, tokens: Sequence[int]) -> str:
        """Leaves out special and unknown tokens. A part of a character becomes U+FFFD."""


def _prepare(tokenizer: Any) -> tuple[Any, dict[int, Any]]:
    """The tokenizer without the padding and truncation that its file may ask for, and its added tokens."""
    if hasattr(tokenizer, "compile"):  # since release 1
        tokenizer.padding = tokenizer.truncation = None
        compiled = tokenizer.compile()
        return compiled, compiled.added_tokens
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer, tokenizer.get_added_tokens_decoder()


class HuggingFaceTokenizer:
    def __init__(self, content: bytes) -> None:
        tokenizers = optional_module("tokenizers")
        try:
            self._tokenizer, added = _prepare(tokenizers.Tokenizer.from_str(content.decode("utf-8-sig")))
        except Exception as problem:  # the library raises nothing narrower
            raise Error(f"the tokenizer is damaged: {problem}") from None
        self.specials = {token.content: number for number, token in added.items() if token.special}
        framed, bare = self._tokenizer.encode("a").ids, self.encode("a")
        self.start: list[int] = list(takewhile(lambda token: token not in bare, framed))
        self.end: list[int] = []

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens))


class SentencePieceTokenizer:
    def __init__(self, content: bytes) -> None:
        self._processor = processor = optional_module("sentencepiece").SentencePieceProcessor()
        try:
            processor.LoadFromSerializedProto(content)
        except RuntimeError as problem:
            raise Error(f"the tokenizer is damaged: {problem}") from None
        self._size = len(processor)
        self.specials = {processor.IdToPiece(i): i for i in range(self._size) if processor.IsControl(i)}
        self.start, self.end = (
            [token] if token >= 0 else [] for token in (processor.bos_id(), processor.eos_id())
        )
        # SentencePiece itself never finds a control token in a text.
        spellings = sorted(self.specials, key=len, reverse=True)
        self._special = re.compile(f"({'|'.join(map(re.escape, spellings)) or '(?!)'})")

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        for part in self._special.split(text):
            tokens += [self.specials[part]] if part in self.specials else self._processor.Encode(part)
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._processor.Decode([token for token in tokens if 0 <= token < self._size]))
