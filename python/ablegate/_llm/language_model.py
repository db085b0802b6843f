"""Generates text."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .._library import Error
from .._model import Model
from .._turns import new_lock
from . import settings
from .decoder import EMBEDDERS, Decoder, Embedder, pick_signatures
from .prompt import Messages, Prompter
from .sampling import Sampler
from .text import Stops, TextStream


class PromptTooLong(Error, ValueError):
    """The prompt has more tokens than the model's cache holds."""


class Reply(Iterator[str]):
    """The pieces of a reply's text, each computed when it is asked for. Its attributes follow along."""

    def __init__(
        self,
        prompt: list[int],
        next_token: Callable[[list[int]], tuple[int, int]],
        stream: TextStream,
        stop_tokens: Sequence[int],
        max_tokens: int | None,
        room: int,
    ) -> None:
        self.prompt_tokens = prompt
        self.tokens: list[int] = []  # with the one that stopped it
        self.text = ""
        self.finish_reason: Literal["stop", "max_tokens", "context"] | None = None
        self.prefilled = 0  # the prompt's tokens that were not in the cache
        self.prefill_seconds = 0.0  # until the first token
        self.decode_seconds = 0.0  # for the others
        self._next_token, self._stream, self._stop_tokens = next_token, stream, stop_tokens
        self._max_tokens, self._room = max_tokens, room

    def _compute_token(self) -> int:
        began = time.perf_counter()
        token, computed = self._next_token(self.prompt_tokens + self.tokens)
        if self.tokens:
            self.decode_seconds += time.perf_counter() - began
        else:
            self.prefilled, self.prefill_seconds = computed, time.perf_counter() - began
        self.tokens.append(token)
        return token

    def _advance(self) -> str:
        if len(self.tokens) == self._max_tokens:
            self.finish_reason = "max_tokens"
        elif len(self.tokens) == self._room:
            self.finish_reason = "context"
        elif (token := self._compute_token()) in self._stop_tokens:
            self.finish_reason = "stop"
        else:
            piece = self._stream.add(token)
            self.finish_reason = "stop" if self._stream.stopped else None
            return piece
        return self._stream.finish()

    def __next__(self) -> str:
        while not self.finish_reason:
            if piece := self._advance():
                self.text += piece
                return piece
        raise StopIteration


class LanguageModel:
    """A .litertlm file; or a .tflite decoder, with the file or the folder of its `tokenizer`.

    Options are those of `load_delegate`. Replies may be read in any order and from any threads. They share
    one cache, which keeps what a prompt has in common with the last."""

    def __init__(
        self,
        source: str | os.PathLike[str] | bytes,
        *,
        tokenizer: str | os.PathLike[str] | None = None,
        **options: object,
    ) -> None:
        model = Model(source, None, real_values=True, **options)
        sections = model._sections()
        try:
            signatures = pick_signatures(model.signatures)
            embedders = {
                name: Embedder(Model(section, None, real_values=True, **options))
                for section in sections
                for name, model_type in EMBEDDERS.items()
                if (section.kind, section.model_type) == (settings.TFLITE, model_type)
            }
            found = (
                settings.from_sections(sections)
                if tokenizer is None
                else settings.from_files(Path(tokenizer))
            )
            self._decoder = Decoder(model, signatures, embedders, found.context)
        except Error as problem:
            if isinstance(source, bytes):
                raise
            raise Error(f"{os.fspath(source)}: {problem}") from None
        self._tokenizer, self._suppressed = found.tokenizer, np.array(found.suppressed, np.intp)
        self._stops = Stops(found.tokenizer, found.stops)
        self._prompter = Prompter(found, self._stops.tokens[:1])
        self._lock = new_lock()

    @property
    def context_length(self) -> int:
        """How many tokens the cache holds: those of a prompt and of its reply."""
        return self._decoder.context

    def _logits(self, tokens: list[int]) -> tuple[NDArray[np.float32], int]:
        """And how many tokens had to be computed for them."""
        with self._lock:
            logits, computed = self._decoder.logits(tokens)
        logits[self._suppressed[self._suppressed < len(logits)]] = -np.inf
        return logits, computed

    def generate(
        self,
        prompt: str | Messages,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
        raw: bool = False,
        variables: Mapping[str, object] | None = None,
    ) -> Reply:
        """Streams the reply to a user's message, or to a list of {"role": ..., "content": ...}.

        It is greedy unless a temperature, top_k or top_p is given. It ends at the model's stop tokens,
        before any text in `stop`, after `max_tokens`, or when the cache is full. With `raw`, the prompt is
        continued as it stands; otherwise it goes through the chat template, which also gets `variables`."""
        sampler = Sampler(temperature, top_k, top_p, seed)
        if max_tokens is not None and (max_tokens < 0 or max_tokens != int(max_tokens)):
            raise ValueError(f"max_tokens must be a whole number of 0 or more, not {max_tokens}")
        if not raw:
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
            prompt = self._prompter.chat(messages, variables or {})
        if not isinstance(prompt, str):
            raise TypeError("a raw prompt is a string")
        tokens = self._prompter.encode(prompt)
        if not tokens:
            raise ValueError("the prompt is empty, and the model has no start token")
        if len(tokens) > self.context_length:
            raise PromptTooLong(
                f"the prompt is too long: it has {len(tokens)} tokens, "
                f"and the model's cache holds {self.context_length}"
            )

        def next_token(so_far: list[int]) -> tuple[int, int]:
            logits, computed = self._logits(so_far)
            return sampler(logits), computed

        stops = [*self._stops.texts, *filter(None, [stop] if isinstance(stop, str) else stop)]
        stream = TextStream(self._tokenizer, tokens if raw else [], stops)
        room = self.context_length - len(tokens) + 1  # the last token need not enter the cache
        return Reply(tokens, next_token, stream, self._stops.tokens, max_tokens, room)
