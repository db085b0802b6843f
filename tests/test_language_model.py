"""Generating text, from tiny decoders."""

import functools
import io
import json
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sentencepiece

import ablegate
import containers
import decoders
from ablegate import chat
from containers import PREFILL_DECODE, SENTENCEPIECE, TFLITE, container, metadata
from decoders import CONTEXT, VOCABULARY
from processes import run_python
from small_models import classifier

KINDS = ("hugging_face", "sentencepiece")
SPECIALS = {"<s>": 256, "</s>": 257}
TEMPLATE = """{{ bos_token }}{% for m in messages %}
{% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}
{% generation %}{{ m.role[0] }}:{{ m.content }}{% endgeneration %}{{ eos_token }}{% endfor %}
{% if add_generation_prompt %}a:{{ mood }}{% endif %}"""


def byte_level(**more):
    """A tokenizer.json, in which each byte is the token of its own number, and two special ones follow."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(x): x for x in printable} | {chr(256 + i): x for i, x in enumerate(others)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    parts = {
        "version": "1.0",
        "added_tokens": [{"id": number, "content": text} | flags for text, number in SPECIALS.items()],
        "pre_tokenizer": step,
        "decoder": step,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    return json.dumps(parts | more)


@functools.cache
def pieces():
    """A few letters and words, and bytes for the rest."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["one two three.", "two and one and three"]),
        model_writer=(model := io.BytesIO()),
        vocab_size=290,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def encode(text, kind="hugging_face"):
    if kind == "hugging_face":
        parts = re.split("(</?s>)", text)
        return [token for x in parts for token in ([SPECIALS[x]] if x in SPECIALS else x.encode())]
    processor, (text, end, rest) = (
        sentencepiece.SentencePieceProcessor(model_proto=pieces()),
        text.partition("</s>"),
    )
    return processor.encode(text) + ([processor.eos_id(), *encode(rest, kind)] if end else [])


def bundle(model, *more, kind="hugging_face", **settings):
    tokenizer = (
        (SENTENCEPIECE, "", pieces()) if kind == "sentencepiece" else containers.hugging_face(byte_level())
    )
    return container(metadata(**settings), tokenizer, *more, (TFLITE, PREFILL_DECODE, model))


@functools.cache
def tiny(route="hf", prefills=(16,), contexts=(CONTEXT,)):
    return bytes(decoders.decoder(route, prefills, contexts))


def saying(text, kind="hugging_face", **settings):
    """A model that continues the raw prompt "one" with the text."""
    script = encode("one" + text, kind)[1:]
    return ablegate.LanguageModel(
        bundle(decoders.scripted(np.eye(VOCABULARY)[script]), kind=kind, **settings)
    )


def finished(model, prompt, **arguments):
    reply = model.generate(prompt, **arguments)
    assert "".join(reply) == reply.text
    return reply


def assert_greedy(model, length, count=4, first="A"):
    prompt = (first + "the quick brown fox jumps over a lazy dog")[:length]
    reply = finished(model, prompt, raw=True, max_tokens=count)
    assert reply.tokens == decoders.greedy(encode(prompt), min(count, CONTEXT + 1 - length))
    return reply


# ---- The cache


@pytest.mark.parametrize("prefills", [(), (16,), (4, 16, 32, 64)], ids=str)
@pytest.mark.parametrize("route", decoders.ROUTES)
def test_greedy_tokens_are_those_of_the_model_without_a_cache(route, prefills):
    model = ablegate.LanguageModel(bundle(tiny(route, prefills)))
    assert model.context_length == CONTEXT
    # From 36 on, a padded prefill would reach past the end of the cache.
    for index, length in enumerate((CONTEXT, 1, 2, 12, 17, 18, 33, 36, CONTEXT - 1)):
        assert assert_greedy(model, length, first=str(index)).prefilled == length


def test_a_long_prompt_takes_few_runs(monkeypatch):
    model, run, sizes = ablegate.LanguageModel(bundle(tiny("hf", (4, 16, 32, 64)))), ablegate.Model.run, []
    monkeypatch.setattr(ablegate.Model, "run", lambda self, *x: sizes.append(x[0].size) or run(self, *x))
    assert_greedy(model, 36, count=1)
    assert sizes == [32, 4, 1]


def test_only_what_is_new_in_a_prompt_is_computed():
    model = ablegate.LanguageModel(bundle(tiny()))
    assert [assert_greedy(model, length, count=1).prefilled for length in (20, 30, 30, 10)] == [20, 10, 1, 1]


def test_replies_may_be_read_in_turns_and_from_threads():
    model, prompts = ablegate.LanguageModel(bundle(tiny())), ["first prompt", "first of all", "other"]
    in_turns, on_threads = ([model.generate(x, raw=True, max_tokens=8) for x in prompts] for _ in range(2))
    for reply in in_turns * 9:
        next(reply, None)
    with ThreadPoolExecutor() as pool:
        list(pool.map(list, on_threads))
    assert [x.tokens for x in in_turns + on_threads] == [decoders.greedy(encode(x), 8) for x in prompts] * 2


def test_the_longest_of_several_caches_is_used():
    model = ablegate.LanguageModel(bundle(tiny("hf", (8,), (8, CONTEXT))))
    assert assert_greedy(model, CONTEXT - 2).finish_reason == "context"


def test_an_open_cache_gets_the_length_in_the_metadata():
    model = ablegate.LanguageModel(bundle(decoders.scripted(np.eye(9), open_context=True), context=7))
    assert finished(model, "ab", raw=True).tokens == [1, 2, 3, 4, 5, 6]


def test_embeddings_may_come_from_a_model_of_their_own():
    headless = decoders.decoder(embeds=False)
    assert_greedy(
        ablegate.LanguageModel(bundle(headless, (TFLITE, "tf_lite_embedder", decoders.embedder()))), 30
    )
    with pytest.raises(ablegate.Error, match="cannot supply: 'embeddings'"):
        ablegate.LanguageModel(bundle(headless))


def test_recurrent_state_is_neither_padded_nor_rewound():
    model = ablegate.LanguageModel(bundle(decoders.recurrent()))
    for prompt in ("a prompt of some length", "a prompt of another", "a prompt of another one"):
        expected = sum(token + 1 for token in encode(prompt)) % VOCABULARY
        assert finished(model, prompt, raw=True, max_tokens=1).tokens == [expected]


# ---- Text


@pytest.mark.parametrize("kind", KINDS)
def test_characters_that_span_tokens_come_whole(kind):
    text = " two é日本 three 🙂 and"
    reply = saying(text, kind).generate("one", raw=True)
    assert {"é", "日", "本", "🙂"} < set(reply)
    assert (reply.text, reply.finish_reason) == (text, "context")


@pytest.mark.parametrize("kind", KINDS)
def test_a_character_that_is_cut_off_is_dropped(kind):
    reply = finished(saying(".🙂", kind), "one", raw=True, max_tokens=3)
    assert (reply.text, reply.finish_reason) == (".", "max_tokens")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("stops", "expected"),
    [
        (["</s>\n", ".</s>\n"], " two <en and.<end> three."),
        (["<end>\n", ".<end>\n", " <end>\n"], " two <en and."),
        (["three. never"], " two <en and.<end> three."),
    ],
)
def test_a_reply_ends_before_the_file_s_stop_texts(kind, stops, expected):
    script = " two <en and.<end> three.</s>" + "more" * (len(stops) > 1)
    assert finished(saying(script, kind, stops=stops), "one", raw=True).text == expected


def test_a_reply_ends_at_stop_ids_and_at_the_caller_s_texts():
    for stops, stop, expected in (
        ([encode("d")], (), "abc"),
        ([encode("ce"), encode("de")], (), "abc"),
        ([], "cd", "ab"),
    ):
        reply = finished(saying("abcdef", stops=stops), "one", raw=True, stop=stop)
        assert (reply.text, reply.finish_reason) == (expected, "stop")


def test_a_reply_is_computed_as_it_is_read():
    reply = saying("abcdef").generate("one", raw=True)
    assert reply.tokens == []
    assert (next(reply), next(reply), reply.tokens) == ("a", "b", encode("ab"))


# ---- Prompts

MESSAGES = [
    {"role": role, "content": str(i)} for i, role in enumerate(("system", "user", "assistant", "user"))
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "template", [TEMPLATE, TEMPLATE.replace("{{ bos_token }}", "")], ids=["spelt", "implied"]
)
def test_the_template_makes_the_prompt_with_one_start_token(kind, template):
    model = ablegate.LanguageModel(bundle(tiny(), kind=kind, start="<s>", stops=["</s>"], template=template))
    start = [1] if kind == "sentencepiece" else encode("<s>")
    assert model.generate("hi").prompt_tokens == start + encode("u:hi</s>a:", kind)
    reply = model.generate(MESSAGES, variables={"mood": "!"})
    assert reply.prompt_tokens == start + encode("s:0</s>u:1</s>a:2</s>u:3</s>a:!", kind)


def test_older_files_have_affixes_instead():
    model = ablegate.LanguageModel(bundle(tiny(), start=[5], affixes=["()", "[]", "{}"]))
    assert model.generate(MESSAGES).prompt_tokens == [5, *encode("{0}(1)[2](3)[")]


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        (TEMPLATE, "no tools"),
        ("{% if %}", "Expected an expression"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
    ],
    ids=["refusal", "syntax", "sandbox"],
)
def test_a_template_that_fails_says_why(template, reason):
    with pytest.raises(ablegate.Error, match=f"the chat template failed: .*{reason}"):
        ablegate.LanguageModel(bundle(tiny(), template=template)).generate([{"role": "tool", "content": ""}])


@pytest.mark.parametrize("kind", KINDS)
def test_a_plain_model_takes_its_tokenizer_and_template_from_a_folder(kind, tmp_path):
    if kind == "sentencepiece":
        (tmp_path / "tokenizer.model").write_bytes(pieces())
        (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    else:
        (tmp_path / "tokenizer.json").write_text(byte_level(), "utf-8-sig")
    config = {
        "bos_token": "<s>",
        "eos_token": {"content": "</s>"},
        "chat_template": TEMPLATE * (kind == KINDS[0]),
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    packed = ablegate.LanguageModel(bundle(tiny(), kind=kind, start="<s>", stops=["</s>"], template=TEMPLATE))
    expected = finished(packed, "hi", max_tokens=6)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": expected.tokens[3]}))
    reply = finished(ablegate.LanguageModel(tiny(), tokenizer=tmp_path), "hi")
    assert (reply.prompt_tokens, reply.tokens) == (expected.prompt_tokens, expected.tokens[:4])


def test_a_tokenizer_gives_its_own_start_token_and_neither_pads_nor_truncates(tmp_path):
    start, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    other = {"Sequence": {"id": "B", "type_id": 1}}
    framing = {"type": "TemplateProcessing", "single": [start, text, start], "pair": [text, other]}
    framing["special_tokens"] = {"<s>": {"id": "<s>", "ids": [256], "tokens": ["<s>"]}}
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 9}, "direction": "Left", "pad_id": 0, "pad_type_id": 0, "pad_token": "!"}
    (path := tmp_path / "mine.json").write_text(
        byte_level(post_processor=framing, truncation=truncation, padding=padding)
    )
    model = ablegate.LanguageModel(tiny(), tokenizer=path)
    assert model.generate("abcdef", raw=True).prompt_tokens == encode("<s>abcdef")


# ---- Sampling

ODDS = np.array([0.1, 0.4, 0.05, 0.3, 0.15])


@pytest.fixture(scope="module")
def dice():
    return ablegate.LanguageModel(bundle(decoders.scripted(np.log([ODDS] * 600))))


@pytest.mark.parametrize(
    ("arguments", "weights"),
    [
        ({}, ODDS == 0.4),
        ({"temperature": 1}, ODDS),
        ({"temperature": 0.5}, ODDS**2),
        ({"top_k": 2}, ODDS * (ODDS >= 0.3)),
        ({"top_p": 0.8}, ODDS * (ODDS >= 0.15)),
        ({"top_k": 3, "top_p": 0.8}, ODDS * (ODDS >= 0.3)),
        ({"top_k": 99, "top_p": 1e-9}, ODDS == 0.4),
    ],
    ids=lambda x: str(x) if isinstance(x, dict) else "",
)
def test_tokens_are_drawn_in_proportion(dice, arguments, weights):
    counts = Counter(finished(dice, "a", raw=True, seed=1, **arguments).tokens)
    assert set(counts) == set(np.flatnonzero(weights))
    np.testing.assert_allclose([counts[i] / 600 for i in range(5)], weights / weights.sum(), atol=0.06)


def test_a_seed_repeats_a_reply(dice):
    first, again, other = (
        finished(dice, "a", raw=True, top_k=4, seed=x, max_tokens=40).tokens for x in (7, 7, 8)
    )
    assert first == again != other


def test_suppressed_tokens_are_never_picked():
    model = ablegate.LanguageModel(bundle(decoders.scripted(np.log([ODDS] * 2)), suppressed=[1, 999]))
    assert finished(model, "a", raw=True).tokens == [3, 3]


# ---- Errors


@pytest.mark.parametrize(
    "arguments",
    [{"temperature": -1}, {"temperature": np.nan}, {"top_k": 0}, {"top_p": 0}, {"max_tokens": -1}],
    ids=str,
)
def test_a_bad_argument_is_named_at_once(dice, arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} must be"):
        dice.generate("a", **arguments)


def test_a_prompt_that_does_not_fit_is_refused_at_once():
    model = ablegate.LanguageModel(bundle(tiny()))
    with pytest.raises(
        ablegate.Error, match=f"it has {CONTEXT + 1} tokens, and the model's cache holds {CONTEXT}"
    ):
        model.generate("a" * (CONTEXT + 1))
    with pytest.raises(ValueError, match="empty"):
        model.generate("")
    with pytest.raises(TypeError, match="'role' and a 'content'"):
        model.generate(["hello"])
    assert_greedy(model, 5)


def test_logits_that_are_not_numbers_are_an_error():
    with pytest.raises(ablegate.Error, match="a logit of nan"):
        finished(ablegate.LanguageModel(bundle(decoders.scripted([[1, np.nan]]))), "a")


def test_what_is_wrong_with_a_file_is_named(tmp_path):
    model, tokenizer = (TFLITE, "", decoders.scripted([[0]])), containers.hugging_face(byte_level())
    for content, reason in (
        (bytes(classifier()), r"not a language model: it has no signature 'decode', but \['classify'\]"),
        (container(model), "the file holds no tokenizer"),
        (container(model, (*tokenizer[:2], tokenizer[2][:-99])), "the tokenizer is damaged"),
        (container(model, (*tokenizer[:2], b"12345678 no zlib")), "the tokenizer is damaged"),
        (container(model, (SENTENCEPIECE, "", pieces()[:99])), "the tokenizer is damaged"),
        (
            container(model, tokenizer, (*metadata()[:2], metadata(template="abc")[2][:-5])),
            "the metadata is damaged",
        ),
    ):
        (path := tmp_path / "model.litertlm").write_bytes(content)
        with pytest.raises(ablegate.Error, match=f"model.litertlm: {reason}"):
            ablegate.LanguageModel(path)


def test_a_missing_package_names_the_extra(monkeypatch):
    content = bundle(tiny())
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ablegate.Error, match=r"needs tokenizers: pip install 'ablegate\[llm\]'"):
        ablegate.LanguageModel(content)


# ---- The command


@pytest.fixture
def path(tmp_path):
    """A model that says the letter of each position."""
    table = np.eye(VOCABULARY)[encode("abcdefghijklmnopqrstuvwxyzABCDEF")]
    (tmp_path / "model.litertlm").write_bytes(bundle(decoders.scripted(table), affixes=["()", "[]", "{}"]))
    return str(tmp_path / "model.litertlm")


def test_the_command_replies_to_a_prompt(path):
    result = run_python("-m", "ablegate.chat", path, "--max-tokens", 3, "hi", "--system", "!")
    assert result.stdout == "hij\n"
    assert result.stderr.startswith("[prefill 8 tokens at ") and "decode 2 tokens at " in result.stderr


def test_the_command_keeps_the_conversation_while_it_fits(path, monkeypatch, capsys):
    lines = "\ufeffone\r\n\ntwo\n" + "x" * 40 + "\nsix\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    assert chat.main([path, "--max-tokens", "4"]) == 1
    printed = capsys.readouterr()
    assert printed.out == "fghi\nqrst\nqrst\n"
    assert "the prompt is too long" in printed.err and "2 earlier messages are forgotten" in printed.err


def test_the_command_reports_a_bad_file_in_a_line(tmp_path, capsys):
    assert chat.main([str(tmp_path / "absent.litertlm")]) == 1
    assert capsys.readouterr().err == f"ablegate: {tmp_path}/absent.litertlm: No such file or directory\n"
