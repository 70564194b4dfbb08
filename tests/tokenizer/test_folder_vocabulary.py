"""The tokenizer files of a safetensors folder, against tiktoken and transformers."""

import base64
import json
import random

import pytest
import tiktoken
import tokenizers
from transformers import AutoTokenizer, Qwen2Tokenizer, Qwen3_5Tokenizer

from ktransformers.errors import ModelError
from ktransformers.tokenizer.tokenizer import Tokenizer, TokenizerFacts

# In the form that Kimi publishes.
KIMI_PATTERN = "|".join(
    [
        r"[\p{Han}]+",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+"
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*"
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)
BITS = [*"aaabAB  \n\r\t/!12你好々。か한é\u0301\xa0\xad\x00ी🦙", "'s", "'LL", "aa", "<think>", "<|im_end|>"]
_random = random.Random(0)
TEXTS = ["", *("".join(_random.choices(BITS, k=_random.randint(1, 20))) for _ in range(1500))]
KIMI_NAMES = {0: "[BOS]", 1: "[EOS]", 2: "<|im_end|>", 22: "<think>", 255: "[PAD]"}
both = pytest.mark.parametrize("kind", [Tokenizer, TokenizerFacts])


def write(folder, name, document):
    (folder / name).write_text(json.dumps(document))


def configure(folder, **settings):
    write(folder, "tokenizer_config.json", json.loads((folder / "tokenizer_config.json").read_text()) | settings)


def described(names):
    return {str(id): {"content": name, "special": name != "<think>"} for id, name in names.items()}


@pytest.fixture(scope="module")
def ranks():
    """Arbitrary stretches in an arbitrary order, so that tokens tie, cross splits and outrank their parts."""
    chance, data = random.Random(1), "".join(TEXTS).encode()
    stretches = (data[at : at + chance.randint(2, 6)] for at in chance.choices(range(len(data)), k=8000))
    tokens = dict.fromkeys([*(bytes([byte]) for byte in range(256)), b"aa", b"aaa", b"111", b"   ", *stretches])
    return {token: rank for rank, token in enumerate(tokens)}


@pytest.fixture
def kimi(tmp_path, ranks):
    (tmp_path / "tiktoken.model").write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(t), r) for t, r in ranks.items()))
    added = described({len(ranks) + offset: name for offset, name in KIMI_NAMES.items()})
    settings = {"tokenizer_class": "TikTokenTokenizer", "bos_token": "[BOS]", "eos_token": "[EOS]"}
    write(tmp_path, "tokenizer_config.json", settings | {"added_tokens_decoder": added, "chat_template": "<|im_end|>"})
    return tmp_path


@pytest.fixture
def reference(ranks):
    special = {KIMI_NAMES.get(at, f"<|reserved_token_{len(ranks) + at}|>"): len(ranks) + at for at in range(256)}
    encoding = tiktoken.Encoding("kimi", pat_str=KIMI_PATTERN, mergeable_ranks=ranks, special_tokens=special)
    return lambda *parts: [id for part in parts for id in encoding.encode(part, allowed_special="all")]


@pytest.fixture
def qwen(tmp_path):
    """Has vocab.json and merges.txt."""
    backend = tokenizers.ByteLevelBPETokenizer()
    backend.train_from_iterator(TEXTS, vocab_size=500, show_progress=False)
    backend.save_model(str(tmp_path))
    added = described({500: "<|endoftext|>", 501: "<|im_end|>", 502: "<think>"})
    write(tmp_path, "tokenizer_config.json", {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added})
    return tmp_path


@pytest.fixture
def converted(qwen):
    """Has tokenizer.json too."""
    AutoTokenizer.from_pretrained(qwen).backend_tokenizer.save(str(qwen / "tokenizer.json"))
    return qwen


def test_kimi_equals_tiktoken(kimi, ranks, reference):
    tokenizer = Tokenizer.from_folder(kimi, {})
    for text in [*TEXTS, f"a<|reserved_token_{len(ranks) + 5}|>[PAD]"]:
        assert tokenizer.encode(text) == reference(text)
    for text in TEXTS:
        assert tokenizer.decode(reference(text)) == text.replace("<|im_end|>", "")


@pytest.mark.parametrize(
    "parts",
    [("b " + "1" * 25_000, "1" * 25_000, "11 b"), ("b" + " " * 25_000, "  a"), ("aaa " * 99_999 + "b aa", "a b")],
    ids=["digits", "spaces", "length"],
)
def test_kimi_cuts_long_texts_where_its_own_code_does(kimi, reference, parts):
    assert Tokenizer.from_folder(kimi, {}).encode("".join(parts)) == reference(*parts) != reference("".join(parts))


@both
def test_the_facts_of_kimi(kimi, ranks, kind):
    facts, first = kind.from_folder(kimi, {}), len(ranks)
    assert (facts.size, facts.stop_ids) == (first + 256, {first + 1, first + 2})
    assert facts.unconfigured_stops == ["<|im_end|>"]
    write(kimi, "generation_config.json", {"eos_token_id": first + 2})
    assert kind.from_folder(kimi, {}).unconfigured_stops == []


@both
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: [], "is empty"),
        (lambda lines: [b"version https://git-lfs.github.com/spec/v1\n"], "git lfs pull"),
        (lambda lines: [b"\x00\xff\x01"], "not a tiktoken vocabulary"),
        (lambda lines: [*lines[:9], b"Y*== 9\n", *lines[10:]], "line 10 .*again"),
        (lambda lines: [*lines[:300], b"YW"], "line 301 .*again"),
        (lambda lines: lines[:-20], "cut short"),
        (lambda lines: lines[:300] + lines[301:], "left out"),
        (lambda lines: [*lines, b"YQ== %d" % len(lines)], "repeated"),
        (lambda lines: [b"enp6 0\n", *lines[1:]], "not every byte"),
    ],
)
def test_a_damaged_tiktoken_model(kimi, kind, damage, message):
    path = kimi / "tiktoken.model"
    path.write_bytes(b"".join(damage(path.read_bytes().splitlines(keepends=True))))
    with pytest.raises(ModelError, match=message):
        kind.from_folder(kimi, {})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokenizer_class": "Other"}, "unknown tokenizer_class 'Other'"),
        *(({"added_tokens_decoder": bad}, "added_tokens_decoder") for bad in ([1], {"x": {}}, {"1": {"content": 2}})),
    ],
)
def test_settings_that_do_not_fit(kimi, settings, message):
    configure(kimi, **settings)
    with pytest.raises(ModelError, match=message):
        Tokenizer.from_folder(kimi, {})


@pytest.mark.parametrize(("kind", "family"), [(Qwen2Tokenizer, "qwen3_moe"), (Qwen3_5Tokenizer, "qwen3_5_moe")])
def test_vocab_and_merges_equal_transformers(qwen, kind, family):
    vocab, merges = tokenizers.models.BPE.read_file(str(qwen / "vocab.json"), str(qwen / "merges.txt"))
    tokenizer, expected = Tokenizer.from_folder(qwen, {"model_type": family}), kind(vocab=vocab, merges=merges)
    expected.add_tokens(["<|im_end|>", "<think>"])
    assert [tokenizer.encode(text) for text in TEXTS] == [expected.encode(text) for text in TEXTS]
    assert (tokenizer.size, tokenizer.stop_ids) == (503, {500, 501})


@both
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("merges.txt", None, "merges.txt is missing"),
        ("merges.txt", "#version: 0.2\n", "merges.txt is empty"),
        ("merges.txt", "z z\n", "merge 'z z'"),
        ("vocab.json", '{"a": "b"}', "vocab.json is damaged"),
        ("tokenizer_config.json", None, "tokenizer_config.json is missing"),
        ("tokenizer.json", '{"model": {}}', "no usable vocabulary"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_a_damaged_or_missing_file(qwen, kind, name, content, message):
    if content is None:
        (qwen / name).unlink()
    else:
        (qwen / name).write_text(content)
    with pytest.raises(ModelError, match=message):
        kind.from_folder(qwen, {})


def test_sentencepiece_alone_is_refused_with_the_cure(tmp_path):
    (tmp_path / "tokenizer.model").touch()
    with pytest.raises(ModelError, match=r"SentencePiece.*save_pretrained"):
        Tokenizer.from_folder(tmp_path, {})


@both
def test_a_document_that_is_cut_short_in_its_merges(converted, kind):
    path = converted / "tokenizer.json"
    path.write_bytes(path.read_bytes()[:-100].rpartition(b"\n")[0])
    with pytest.raises(ModelError, match="not valid JSON"):
        kind.from_folder(converted, {})


def test_a_document_whose_merge_makes_no_token(tmp_path):
    write(tmp_path, "tokenizer.json", {"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": ["a b"]}})
    with pytest.raises(ModelError, match=r"tokenizer\.json is damaged"):
        Tokenizer.from_folder(tmp_path, {})


def test_a_document_with_its_keys_in_another_order(converted):
    expected = Tokenizer.from_folder(converted, {}).encode(TEXTS[1])
    path = converted / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    tokenizer = Tokenizer.from_folder(converted, {})
    assert (tokenizer.encode(TEXTS[1]), tokenizer.size, tokenizer.stop_ids) == (expected, 503, {500, 501})


def test_a_token_that_only_the_settings_list(converted):
    configure(converted, added_tokens_decoder=described({502: "<think>", 503: "<new>"}))
    tokenizer = Tokenizer.from_folder(converted, {})
    assert (tokenizer.encode("<think><new>"), tokenizer.size) == ([502, 503], 504)


@pytest.mark.parametrize("document_adds_it", [False, True])
def test_the_settings_ask_for_one_bos(converted, document_adds_it):
    configure(converted, add_bos_token=True, bos_token={"content": "<|endoftext|>"})
    if document_adds_it:
        backend = tokenizers.Tokenizer.from_file(str(converted / "tokenizer.json"))
        bos = [("<|endoftext|>", 500)]
        backend.post_processor = tokenizers.processors.TemplateProcessing("<|endoftext|> $A", special_tokens=bos)
        backend.save(str(converted / "tokenizer.json"))
    tokenizer = Tokenizer.from_folder(converted, {})
    assert (tokenizer.encode("<think>"), tokenizer.encode("<think>", add_special_tokens=False)) == ([500, 502], [502])


def test_gemma_4_has_its_bos_unasked(converted):
    configure(converted, bos_token="<|endoftext|>")
    both = (Tokenizer.from_folder(converted, {"model_type": name}) for name in ("gemma4", "qwen2"))
    assert [tokenizer.encode("<think>") for tokenizer in both] == [[500, 502], [502]]


def test_every_configured_end_stops(converted):
    configure(converted, eos_token="a")
    write(converted, "generation_config.json", {"eos_token_id": [1, 2]})
    tokenizer = Tokenizer.from_folder(converted, {"eos_token_id": 3, "text_config": {"eos_token_id": 4}})
    assert tokenizer.stop_ids == {1, 2, 3, 4, 500, 501, *tokenizer.encode("a")}
