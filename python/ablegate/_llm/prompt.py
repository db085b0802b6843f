"""From messages to the tokens of a prompt."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from .._library import Error
from .settings import Settings
from .tokenizer import optional_module

Messages = Sequence[Mapping[str, Any]]


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)


def _compile(source: str) -> Any:
    """As transformers does, for which the templates are written. A model's file is not trusted."""
    sandbox = optional_module("jinja2.sandbox")
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}
    environment.filters["tojson"] = lambda value, **style: json.dumps(
        value, **{"ensure_ascii": False} | style
    )
    # These tags only mark what a model is trained on.
    source = re.sub(r"(\{%-?\s*)(end)?generation(\s*-?%\})", r"\1set _ = 0\3", source)
    return environment.from_string(source)


class Prompter:
    def __init__(self, settings: Settings, end: Sequence[int]) -> None:
        """`end` has the token that a template knows as `eos_token`, if there is one."""
        self._settings, self._template = settings, None
        spellings = {token: text for text, token in settings.tokenizer.specials.items()}
        self._markers = {
            name: "".join(spellings.get(token) or settings.tokenizer.decode([token]) for token in tokens)
            for name, tokens in (("bos_token", settings.start), ("eos_token", end))
        }

    def _render(self, messages: Messages, variables: Mapping[str, object]) -> str:
        try:
            self._template = self._template or _compile(self._settings.template)
            return str(
                self._template.render(
                    self._markers | {"add_generation_prompt": True, **variables}, messages=messages
                )
            )
        except Error:
            raise
        except Exception as problem:  # a template is a program, and may fail in any way
            raise Error(f"the chat template failed: {problem}") from None

    def _affix(self, messages: Messages) -> str:
        affixes, bare = self._settings.affixes, ("", "")
        turns = [str(x["content"]).join(affixes.get(x["role"], bare)) for x in messages]
        return "".join(turns) + affixes.get("assistant", bare)[0]

    def chat(self, messages: Messages, variables: Mapping[str, object]) -> str:
        """The conversation as the model knows it, up to where its reply begins."""
        if not all(isinstance(x, Mapping) and "role" in x and "content" in x for x in messages):
            raise TypeError("a prompt is a string, or a list of dictionaries with a 'role' and a 'content'")
        return self._render(messages, variables) if self._settings.template else self._affix(messages)

    def encode(self, text: str) -> list[int]:
        """With one start token, whether or not the text spells it."""
        text.encode()  # names a lone surrogate, of which the tokenizers would say nothing useful
        start, tokens = self._settings.start, self._settings.tokenizer.encode(text)
        return tokens if tokens[: len(start)] == start else start + tokens
