"""Chats with a language model. A line is a message; Ctrl-C stops a reply, and Ctrl-D ends."""

import argparse
import contextlib
import importlib
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

from ._library import Error
from ._llm.language_model import LanguageModel, PromptTooLong, Reply

MOST_THREADS = 4  # by default: decoding waits for memory, which a few cores keep busy
ENDINGS = {"max_tokens": "; stopped at --max-tokens", "context": "; the cache is full", None: "; interrupted"}


def _parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m ablegate.chat", description=__doc__)
    add = parser.add_argument
    add("model", metavar="FILE", help="a .litertlm file, or a .tflite decoder with --tokenizer")
    add("prompt", nargs="?", help="reply to this alone, and end")
    add("--tokenizer", metavar="PATH", help="a tokenizer.json or SentencePiece file, or its folder")
    add("--system", metavar="TEXT", help="the system message")
    add("--raw", action="store_true", help="continue each line as it stands, without the chat template")
    add("--max-tokens", type=int, metavar="N", help="the longest reply")
    add("--temperature", type=float, metavar="T", help="without this or the next two, decoding is greedy")
    add("--top-k", type=int, metavar="K")
    add("--top-p", type=float, metavar="P")
    add("--seed", type=int, metavar="N")
    add("--threads", type=int, metavar="N", default=min(os.cpu_count() or 1, MOST_THREADS))
    add("-o", "--option", action="append", default=[], metavar="KEY=VALUE", help="an option of the library")
    return parser.parse_intermixed_args(words)


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from (line.decode("utf-8-sig", "replace").rstrip("\r\n") for line in sys.stdin.buffer)
        return
    with contextlib.suppress(ImportError):
        importlib.import_module("readline")  # gives `input` its line editing
    with contextlib.suppress(EOFError):
        while True:
            yield input("> ")
    print()


def _speeds(reply: Reply) -> str:
    decoded = len(reply.tokens) - 1
    figures = [
        f"{name} {count} tokens at {count / seconds:.1f} tokens/s"
        for name, count, seconds in (
            ("prefill", reply.prefilled, reply.prefill_seconds),
            ("decode", decoded, reply.decode_seconds),
        )
        if seconds
    ]
    return f"[{', '.join(figures) or 'no tokens'}{ENDINGS.get(reply.finish_reason, '')}]"


def _show(reply: Reply) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        for piece in reply:
            print(piece, end="", flush=True)
    print(flush=True)
    print(_speeds(reply), file=sys.stderr)


class Conversation:
    def __init__(self, model: LanguageModel, arguments: argparse.Namespace) -> None:
        names = ("max_tokens", "temperature", "top_k", "top_p", "seed", "raw")
        self._model = model
        self._settings: dict[str, Any] = {name: getattr(arguments, name) for name in names}
        self._system = [{"role": "system", "content": arguments.system}] if arguments.system else []
        self._turns: list[dict[str, str]] = []

    def _start_reply(self, message: dict[str, str]) -> Reply:
        """Forgets the oldest exchanges until a quarter of the cache is left for the reply."""
        for first in range(0, len(self._turns), 2):
            with contextlib.suppress(PromptTooLong):
                reply = self._model.generate([*self._system, *self._turns[first:], message], **self._settings)
                if len(reply.prompt_tokens) <= self._model.context_length * 3 // 4:
                    break
        else:
            first, reply = len(self._turns), self._model.generate([*self._system, message], **self._settings)
        if first:
            print(
                f"[the cache is too short for it all: {first} earlier messages are forgotten]",
                file=sys.stderr,
            )
            del self._turns[:first]
        return reply

    def answer(self, line: str) -> None:
        if self._settings["raw"]:
            _show(self._model.generate(line, **self._settings))
            return
        message = {"role": "user", "content": line}
        _show(reply := self._start_reply(message))
        self._turns += [message, {"role": "assistant", "content": reply.text}]


def _chat(arguments: argparse.Namespace) -> int:
    options = dict(option.partition("=")[::2] for option in arguments.option)
    model = LanguageModel(
        arguments.model, tokenizer=arguments.tokenizer, **{"threads": arguments.threads} | options
    )
    conversation, status = Conversation(model, arguments), 0
    for line in filter(str.strip, _lines()) if arguments.prompt is None else [arguments.prompt]:
        try:
            conversation.answer(line)
        except PromptTooLong as problem:  # the next line may do
            print(f"ablegate: {problem}", file=sys.stderr)
            status = 1
    return status


def main(words: list[str] | None = None) -> int:
    try:
        return _chat(_parse(words))
    except (Error, ValueError) as problem:
        print(f"ablegate: {problem}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.exit(main())
