"""The constants that turn n-grams into rows of a table. Each kind of file gives them in its own way."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, count, islice
from pathlib import Path

import numpy as np

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.config import Config
from ktransformers.checkpoint.files import read_text
from ktransformers.checkpoint.tensor import Tensor
from ktransformers.checkpoint.views import integers_of
from ktransformers.errors import ModelError
from ktransformers.graph.ops import NgramHash
from ktransformers.models.blocks.decoder import Layer

Hasher = Callable[[], NgramHash]  # not called until the model loads, since it reads more than headers
_ENGRAM_SEED_PER_LAYER = 10007


def gguf_hash(config: Config, index: int, size: int, heads: int) -> Hasher:
    """The keys list the constants of all such layers, one layer after another."""

    def own(key: str, length: int) -> list[int]:
        return config.counts(key, (index + 1) * length, most=2**63 - 1)[index * length : (index + 1) * length]

    constants = own("ple_layer_multipliers", size), own("ple_head_vocab_sizes", heads), own("ple_head_offsets", heads)
    if "engram_token_map" in config.values:
        token_map = config.counts("engram_token_map", config.count("vocab_size"))
        return lambda: NgramHash(*constants, config.count("engram_pad_token_id", least=0), token_map=token_map)
    eos = config.count("ple_eos_token_id", least=0)
    return lambda: NgramHash(*constants, eos, eos)


def ple_hash(layer: Layer, size: int, heads: int) -> Hasher:
    config = layer.model.config
    tensors = [
        layer.take(f"ple_{name}", length)
        for name, length in {"multipliers": size, "sizes": heads, "offsets": heads}.items()
    ]
    eos = config.count("ple_eos_token_id", least=0)

    def read() -> NgramHash:
        multipliers, sizes, offsets = (integers_of(tensor).tolist() for tensor in tensors)
        return NgramHash(multipliers, sizes, offsets, eos, eos)

    return read


def engram_hash(layer: Layer, index: int, size: int, heads: int) -> Hasher:
    """Its files have no constants. The heads' sizes are consecutive primes, and the multipliers are seeded numbers."""
    config, folder = layer.model.config, layer.model.checkpoint.path
    least, ids = config.count("engram_vocab_size"), config.count("engram_compressed_vocab_size")
    pad = config.count("engram_pad_token_id", least=0)

    def compute() -> NgramHash:
        primes = (n for n in count(max(2, least)) if all(n % d for d in range(2, math.isqrt(n) + 1)))
        sizes = list(islice(primes, index * heads, (index + 1) * heads))
        halves = np.random.default_rng(_ENGRAM_SEED_PER_LAYER * layer.number).integers(
            0, max(1, (2**63 - 1) // ids // 2), size
        )
        token_map = _alike_tokens(folder / "tokenizer.json")
        if max(token_map) + 1 != ids:
            raise config.wrong("engram_compressed_vocab_size", f"{max(token_map) + 1}, as the tokenizer beside it has")
        return NgramHash((2 * halves + 1).tolist(), sizes, [0, *accumulate(sizes[:-1])], pad, token_map=token_map)

    return compute


def checked_hash(checkpoint: Checkpoint, tables: Sequence[Tensor], hasher: Hasher) -> NgramHash:
    hash, rows, vocabulary = hasher(), sum(table.shape[0] for table in tables), checkpoint.config.count("vocab_size")
    heads_fit = all(
        size > 0 and 0 <= first <= rows - size for first, size in zip(hash.offsets, hash.sizes, strict=True)
    )
    if not heads_fit or min(hash.multipliers) < 0 or hash.pad >= vocabulary or 0 < len(hash.token_map) < vocabulary:
        raise ModelError(
            f"The n-gram hashes of {checkpoint.path} do not fit its vocabulary, or the {rows:,} rows of "
            f"{tables[0].name}. Download all of the model's files again."
        )
    return hash


def _alike_tokens(file: Path) -> list[int]:
    """For each token, a number that it shares with those that differ only in case, accents or white space."""
    from tokenizers import Regex, Tokenizer, normalizers

    try:
        tokenizer = Tokenizer.from_str(read_text(file))
    except ModelError:
        raise
    except Exception as error:  # the library raises no narrower kind
        raise ModelError(f"{file} is no tokenizer: {error}. Download the file again.") from None
    steps = normalizers.NFKC(), normalizers.NFD(), normalizers.StripAccents(), normalizers.Lowercase()
    plain = normalizers.Sequence([*steps, normalizers.Replace(Regex(r"[ \t\r\n]+"), " ")])
    stripped = normalizers.Strip()

    def key_of(token: int, text: str) -> str:
        if "\ufffd" in text:  # a part of a character
            return str(tokenizer.id_to_token(token))
        simple: str = plain.normalize_str(text)
        return simple if simple == " " else stripped.normalize_str(simple) or text

    texts = tokenizer.decode_batch([[token] for token in range(tokenizer.get_vocab_size())], skip_special_tokens=False)
    numbers: dict[str, int] = {}
    return [numbers.setdefault(key_of(token, text), len(numbers)) for token, text in enumerate(texts)]
