"""The GGML types that the gguf package cannot dequantize, and the scales that lie beside NVFP4 and FP8 weights."""

import gguf
import numpy as np
import pytest
import torch

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.scan import scan
from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.quant_types import Rows, dequantize
from support import iqk
from support.convert import Type, write_gguf
from support.graphs import compute
from support.tiny import errors_by_token, save_tiny
from support.weights import logits_of, refusal

UP = "blk.0.ffn_up_exps"


def small_integers(weight, columns, bits, levels, number):
    """A float16 factor, and then the codes from the lowest bit up."""
    blocks = weight.reshape(-1, columns)
    factors = np.abs(blocks).mean(1, keepdims=True).astype(np.float16)
    codes = np.abs((blocks / factors)[..., None] - levels).argmin(-1)
    packed = np.packbits((codes[..., None] >> np.arange(bits) & 1).reshape(len(blocks), -1), 1, "little")
    return number, np.hstack([factors.view(np.uint8), packed]), None, np.float32(levels)[codes] * factors


def q1_0(weight):
    return small_integers(weight, 128, 1, [-1, 1], 41)


def q2_0(weight, columns=64):
    return small_integers(weight, columns, 2, [-1, 0, 1, 2], 42)


def scales_of(weight, largest):
    scales = np.abs(weight).max((-2, -1), keepdims=True) / largest
    return scales * np.linspace(1.1, 2, scales.size, dtype=np.float32).reshape(scales.shape)


def fp8(weight, scaled=True):
    scales = scales_of(weight, 448) if scaled else np.float32(1)
    codes = torch.from_numpy(weight / scales).to(torch.float8_e4m3fn)
    return 43, codes.view(torch.uint8).numpy(), scales if scaled else None, codes.float().numpy() * scales


def nvfp4(weight):
    blocks = np.random.default_rng(0).integers(0, 256, (*weight.shape[:-1], weight.shape[-1] // 64, 36), np.uint8)
    blocks[..., :4] = blocks[..., :4] % 24 + 100
    stored, scales = blocks.reshape(*weight.shape[:-1], -1), scales_of(weight, 6 * 448)
    return 40, stored, scales, gguf.quants.dequantize(stored, Type.NVFP4) * scales


def iqk_type(type):
    def quantize(weight):
        if weight.shape[-1] % 256:
            return Type.F32, weight, None, weight
        shape = weight.reshape(-1, weight.shape[-1]).shape
        stored = MemoryWeight.random("w", type, shape, np.random.default_rng(0), weight.std()).stored
        return iqk.NUMBERS[type], stored, None, iqk.dequantize(type, stored)

    return quantize


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("model"), "qwen3_moe", hidden_size=256, moe_intermediate_size=128)


def written(folder, path, quantize, as_floats=False):
    """With the experts and the values' projection quantized, or with the numbers that those then stand for."""
    taken = {}

    def take_out(tensors):
        taken.update({name: tensors.pop(name).numpy() for name in list(tensors) if "_exps" in name or "attn_v" in name})
        return tensors

    def put_back(writer):
        for name, weight in taken.items():
            number, stored, scales, values = quantize(weight)
            if as_floats:
                writer.add_tensor(name, values.reshape(weight.shape))
                continue
            writer.add_tensor(name, stored.view(np.int8), raw_shape=weight.shape, raw_dtype=number)
            for suffix in () if scales is None else ("scale", "input_scale"):
                writer.add_tensor(name.replace("weight", suffix), scales.ravel())
        if not as_floats:
            writer.add_tensor("blk.0.attn_k.k_scale", np.full(1, 0.5, np.float32))

    return write_gguf(folder, path, edit=put_back, change=take_out)


@pytest.mark.parametrize(
    ("quantize", "type", "tolerance"),
    [
        # Each rounding of activations to int8 is under 1% of a vector's length.
        (q1_0, "Q1_0", 0.02),
        (q2_0, "Q2_0", 0.02),
        (nvfp4, "NVFP4_SCALED", 0.02),
        (fp8, "FP8", 2e-3),
        (lambda weight: fp8(weight, scaled=False), "FP8", 2e-3),
    ],
)
def test_a_type_gives_the_logits_of_its_values(folder, quantize, type, tolerance, tmp_path):
    quantized, values = (written(folder, tmp_path / f"{n}.gguf", quantize, as_floats=n) for n in range(2))
    ours, theirs = (Checkpoint.open(path).tensors for path in (quantized, values))
    assert ours[f"{UP}.weight"].type == type
    np.testing.assert_equal(*({name: tensor.floats() for name, tensor in each.items()} for each in (ours, theirs)))
    assert scan(ours.values())[0] == []
    assert np.median(errors_by_token(logits_of(quantized), logits_of(values))) < tolerance


@pytest.mark.parametrize("type", iqk.NUMBERS)
def test_any_bytes_of_an_iqk_type_are_read_as_defined(type, random):
    stored = random.integers(0, 256, (50, iqk.row_bytes(type, 768)), np.uint8)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(dequantize(type, Rows(stored)), iqk.dequantize(type, stored))


@pytest.mark.parametrize("type", iqk.NUMBERS)
def test_a_file_of_an_iqk_type_loads_its_values(folder, type, tmp_path):
    quantized, values = (written(folder, tmp_path / f"{n}.gguf", iqk_type(type), as_floats=n) for n in range(2))
    ours, theirs = (Checkpoint.open(path).tensors for path in (quantized, values))
    assert ours[f"{UP}.weight"].type == type
    np.testing.assert_equal(*({name: tensor.floats() for name, tensor in each.items()} for each in (ours, theirs)))
    assert scan(ours.values())[0] == []
    expected = theirs["blk.0.attn_v.weight"].floats()
    packed = compute(lambda graph, _: graph.embed(ours["blk.0.attn_v.weight"]), [expected], "portable")
    np.testing.assert_array_equal(packed, expected)
    assert np.isfinite(logits_of(quantized)).all()


def test_a_forks_type_with_the_same_number_is_named(folder, tmp_path):
    message = refusal(written(folder, tmp_path / "model.gguf", lambda weight: q2_0(weight, 128)))
    assert "the number of Q2_0, but blocks of 128" in message


def test_an_unknown_type_is_named(folder, tmp_path):
    assert "unknown type 153" in refusal(written(folder, tmp_path / "model.gguf", lambda w: (153, *q2_0(w)[1:])))


def test_each_expert_needs_its_scale(folder, tmp_path):
    def with_one_scale(weight):
        number, stored, scales, values = nvfp4(weight)
        return number, stored, scales.ravel()[:1], values

    assert "one float for each matrix" in refusal(written(folder, tmp_path / "model.gguf", with_one_scale))
