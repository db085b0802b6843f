"""From a stream of tokens to a stream of text, and where it stops."""

from collections.abc import Sequence

from .tokenizer import Tokenizer


class Stops:
    """What ends a reply: some tokens, and some texts."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str | list[int]]) -> None:
        self.tokens, texts = list(tokenizer.end), set()
        for stop in filter(None, stops):
            if isinstance(stop, str) and stop.strip() in tokenizer.specials:
                self.tokens.append(tokenizer.specials[stop.strip()])
            elif isinstance(stop, str):
                texts.add(stop.rstrip() or stop)
            elif len(stop) == 1 or stop[0] in tokenizer.specials.values():
                self.tokens.append(stop[0])
            else:
                texts.add(tokenizer.decode(stop))
        # The exporter lists "<end>" again as ".<end>" and so on, whose punctuation belongs to the reply.
        shortest = [*texts, *tokenizer.specials]
        self.texts = [x for x in texts if x and not any(y and x != y and x.endswith(y) for y in shortest)]


class TextStream:
    """Holds back a part of a character, and what may be the start of a stop text."""

    def __init__(self, tokenizer: Tokenizer, before: Sequence[int], stops: Sequence[str]) -> None:
        self._tokenizer, self._stops = tokenizer, stops
        # A token's text depends on its neighbours, so new ones are decoded after the last that gave any.
        self._settled, self._pending = list(before), list[int]()
        self._held = ""
        self.stopped = False

    def _new_text(self) -> str:
        known = self._tokenizer.decode(self._settled)
        return self._tokenizer.decode(self._settled + self._pending)[len(known) :]

    def _release(self, text: str, is_last: bool) -> str:
        text = self._held + text
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped, self._held = True, ""
            return text[: min(found)]
        starts = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
        cut = len(text) if is_last else next(starts, len(text))
        self._held = text[cut:]
        return text[:cut]

    def add(self, token: int) -> str:
        self._pending.append(token)
        text = self._new_text()
        if not text or text.endswith("\ufffd"):
            return ""
        self._settled, self._pending = self._pending, []
        return self._release(text, is_last=False)

    def finish(self) -> str:
        """What was held back. A character that was never completed is dropped."""
        return self._release(self._new_text().rstrip("\ufffd"), is_last=True)
