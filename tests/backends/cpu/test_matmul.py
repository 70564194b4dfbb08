"""Matmuls in every format and kernel set, against gguf.quants and float64."""

import gguf
import numpy as np
import pytest

from ktransformers import _core
from ktransformers.graph.memory_weight import MemoryWeight
from ktransformers.graph.ops import Projection
from ktransformers.quant_types import SCALED_TYPES, factor_offsets, row_scale_bytes
from support import iqk
from support.graphs import EPSILON, assert_within, compute, rows_of, runner_for

FORMATS = _core.formats()
QUANTIZED = [name for name, columns in FORMATS.items() if columns > 1]
every_format = pytest.mark.parametrize("format", FORMATS)


def linear(weight):
    return lambda graph, x: graph.linear("matmul", x, Projection(weight))


def exact_activations(random, tokens, columns):
    """Integers with a 127 in each block, which neither int8 nor BF16 rounds."""
    x = random.integers(-127, 128, (tokens, columns)).astype(np.float32)
    x[:, ::32] = 127
    return x


def assert_matmul(actual, x, weight, activation_error=0.0):
    w, x = weight.floats().astype(np.float64), x.astype(np.float64)
    # Float32 summation, with the largest weight standing in for the terms that cancel inside a K-quant.
    rounding = (8 + np.sqrt(x.shape[1])) * EPSILON * np.abs(x).sum(1, keepdims=True) * np.abs(w).max(1)
    assert_within(actual, x @ w.T, rounding + np.broadcast_to(activation_error, x.shape) @ np.abs(w).T)


def rounding_of(x, format, kernels):
    """The most that preparing the activations may change each of them."""
    if format in QUANTIZED:
        blocks = np.abs(x.astype(np.float64)).reshape(len(x), -1, FORMATS[format])
        return np.repeat(blocks.max(-1), FORMATS[format], axis=1) / 127 * 0.5001
    rounded = format == "BF16" and kernels in ("avx512", "amx") and "avx512_bf16" in _core.cpu_features()
    return np.abs(x) * 2.0**-8 if rounded else 0.0


def test_every_type_that_gguf_dequantizes_runs():
    def dequantizes(type):
        try:
            return gguf.quants.dequantize(np.zeros(gguf.GGML_QUANT_SIZES[type][1], np.uint8), type) is not None
        except NotImplementedError:
            return False

    ours = {name for name in FORMATS if name not in SCALED_TYPES}
    known_here = {
        type.name for type in gguf.GGMLQuantizationType if dequantizes(type) and type <= 40
    }  # as of gguf 0.19
    assert ours == known_here | {"Q1_0", "Q2_0", *iqk.NUMBERS}  # test_gguf_types.py checks those


@every_format
def test_packing_loses_nothing(format, kernels, random):
    weight = MemoryWeight.random("w", format, (37, 512 if format in QUANTIZED else 151), random)
    table = compute(lambda graph, _: graph.embed(weight), [np.zeros((37, 1))], kernels)
    np.testing.assert_array_equal(table, weight.floats())


@pytest.mark.parametrize("format", [name for name in FORMATS if _core.codebook_entries(name)])
def test_every_codebook_entry_is_found(format, kernels, random):
    """Each weight alone, through the matmul. The largest book gets 32 random indices for each entry."""
    weight = MemoryWeight.random("w", format, (2048, 256), random)
    runner = runner_for(linear(weight), [127 * np.eye(256, dtype=np.float32)], kernels)
    together = rows_of(runner, range(256))
    np.testing.assert_allclose(together, 127 * weight.floats().T, rtol=4 * EPSILON)
    for column in range(0, 256, 9):
        np.testing.assert_array_equal(rows_of(runner, [column])[0], together[column])


@every_format
def test_packing_does_not_grow_the_weights(format):
    weight = MemoryWeight.random("w", format, (2, 32, 1024), np.random.default_rng(0))
    scales = 0 if weight.scales is None else weight.scales.size * (2 if format == "FP8_ROWS" else 1)  # as float32
    if format in ("NVFP4_SCALED", "NVFP4_PAIRS"):  # each block of a panel has the second scale
        scales = scales * (format == "NVFP4_PAIRS") + 4 * (2 * 32 * 1024) // (16 * 64)
    scales += row_scale_bytes(format) * 2 * 32 * 3  # all four blocks of a row have its scale
    if format == "IQ4_KSS":  # packed as IQ4_KS
        scales += 2 * 32 * 1024 // 32
    assert _core.packed_bytes(format, 2, 32, 1024) == round((weight.stored.size + scales) / 64) * 64


@every_format
@pytest.mark.parametrize(("rows", "blocks"), [(1, 1), (17, 3), (48, 2), (150, 17)])
def test_matmuls_are_exact_for_every_tile_size(format, kernels, rows, blocks, random):
    columns = blocks * (FORMATS[format] if format in QUANTIZED else 77 if "FP8" in format else 7)
    weight, x = MemoryWeight.random("w", format, (rows, columns), random), exact_activations(random, 141, columns)
    runner = runner_for(linear(weight), [x], kernels)
    together = rows_of(runner, range(141))
    assert_matmul(together, x, weight)
    for tokens in range(1, 15):
        np.testing.assert_array_equal(rows_of(runner, range(tokens, 2 * tokens)), together[tokens : 2 * tokens])


@every_format
@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
@pytest.mark.parametrize("tokens", [1, 9])
def test_activations_of_any_size_round_by_half_a_step(format, kernels, size, tokens, random):
    weight = MemoryWeight.random("w", format, (33, 1024), random)
    x = (random.normal(size=(tokens, 1024)) * size).astype(np.float32)
    x[:, 5] *= 1000  # real models have such outliers
    x[:, 256:512] = 0
    assert_matmul(compute(linear(weight), [x], kernels), x, weight, rounding_of(x, format, kernels))


@every_format
def test_one_activation_rounds_to_nearest(format, kernels, random):
    """Over a whole row the bound above is slack, since errors cancel. Here a truncation would exceed it."""
    weight = MemoryWeight.random("w", format, (16, 256), random)
    x = np.zeros((31, 256), np.float32)
    x[:, 0], x[range(31), range(1, 32)] = 127, random.uniform(-100, 100, 31)
    rounding = rounding_of(x, format, kernels) * ((x != 0) & (x != 127))
    assert_matmul(compute(linear(weight), [x], kernels), x, weight, rounding)


@pytest.mark.parametrize("format", QUANTIZED)
@pytest.mark.parametrize("fill", [0x00, 0x7F, 0x80, 0xFF])
@pytest.mark.parametrize("tokens", [1, 2, 10])
def test_the_largest_codes_do_not_overflow(format, kernels, fill, tokens, random):
    weight = MemoryWeight.random("w", format, (16, 256), random)
    blocks = weight.stored.reshape(16 * 256 // FORMATS[format], -1)[:, row_scale_bytes(format) :]
    halves = [offset + byte for offset in factor_offsets(format) for byte in (0, 1) if format not in SCALED_TYPES]
    factors = {"MXFP4": [0], "NVFP4": [0, 1, 2, 3], "NVFP4_SCALED": [0, 1, 2, 3], "IQ1_M": [55]}.get(format, halves)
    blocks[:, np.delete(np.arange(blocks.shape[1]), factors)] = fill
    if format == "Q6_K":
        blocks[:8, 192:208] = 0x80  # the largest scale beside every fill
    x = np.full((tokens, 256), 127, np.float32)
    x[::2] *= -1
    assert_matmul(compute(linear(weight), [x], kernels), x, weight)


@every_format
def test_zeros_give_zeros(format, kernels, random):
    weight = MemoryWeight.random("w", format, (20, 256), random)
    weight.stored[:10] = 0x88 if "INT4" in format else 0
    if format.startswith("INT4_Z"):
        weight.stored[:10] = 0
        weight.scales[:10, ::4] &= 0xF0  # the zero points
    x = random.normal(size=(3, 256))
    x[0], x[1] = 0, 1e-42  # the second is subnormal
    y = compute(linear(weight), [x], kernels)
    assert (y[0] == 0).all()
    assert (y[:, :10] == 0).all()
    assert (np.abs(y[1]) < 1e-38).all()
    assert (y[2, 10:] != 0).all()


@every_format
@pytest.mark.parametrize("damage", [np.nan, np.inf])
def test_a_damaged_token_shows_and_spares_the_others(format, kernels, damage, random):
    weight, x = MemoryWeight.random("w", format, (20, 512), random), exact_activations(random, 6, 512)
    x[2, 300] = damage
    y = compute(linear(weight), [x], kernels)
    assert not np.isfinite(y[2]).any()
    assert_matmul(np.delete(y, 2, 0), np.delete(x, 2, 0), weight)


@pytest.mark.parametrize("format", ["FP8", "FP8_ROWS"])
def test_fp8_has_no_silent_nan(format, kernels, random):
    weight = MemoryWeight.random("w", format, (40, 300), random)
    weight.stored[20, 299] = 0xFF
    y = compute(linear(weight), [np.ones((2, 300))], kernels)
    assert np.isnan(y[:, 20]).all()
    assert np.isfinite(y[:, :16]).all()


@pytest.mark.parametrize(("format", "part"), [("FP8_MX", "stored"), ("NVFP4_PAIRS", "scales")])
def test_other_e4m3_numbers_have_no_silent_nan(format, part, kernels, random):
    weight = MemoryWeight.random("w", format, (40, 320), random)
    getattr(weight, part)[20, -1] = 0x7F
    y = compute(linear(weight), [np.ones((2, 320))], kernels)
    assert not np.isfinite(y[:, 20]).any()
    assert np.isfinite(y[:, :16]).all()


@pytest.mark.parametrize("format", ["F32", "F16", "BF16"])
@pytest.mark.parametrize(("rows", "columns"), [(1, 256), (40, 896), (256, 7168)])
def test_a_routers_columns_are_cut_into_parts_without_a_trace(format, kernels, rows, columns, random):
    weight, x = MemoryWeight.random("w", format, (rows, columns), random), exact_activations(random, 141, columns)
    together = compute(linear(weight), [x], kernels, threads=1)
    assert_matmul(together, x, weight)
    runner = runner_for(linear(weight), [x], kernels, threads=9)
    for tokens in (1, 2, 13):
        np.testing.assert_array_equal(rows_of(runner, range(tokens, 2 * tokens)), together[tokens : 2 * tokens])
    bias = MemoryWeight.of("bias", random.normal(size=rows))
    biased = compute(lambda graph, x: graph.linear("matmul", x, Projection(weight, bias), 0.5), [x], kernels)
    np.testing.assert_array_equal(biased, (together + bias.floats()) * np.float32(0.5))


def test_bias_scale_and_residual(kernels, random):
    w, bias, x, residual = (random.normal(size=shape) for shape in [(131, 37), 131, (5, 37), (5, 131)])
    projection = Projection(MemoryWeight.of("w", w), MemoryWeight.of("bias", bias))
    y = compute(lambda graph, x, r: graph.linear("matmul", x, projection, 0.25, r), [x, residual], kernels)
    np.testing.assert_allclose(y, 0.25 * (x @ w.T + bias) + residual, atol=1e-5)


@pytest.mark.parametrize("which", range(3))
def test_projections_of_one_input_may_differ_in_format(kernels, which, random):
    shapes = {"Q4_K": 70, "Q6_K": 19, "F16": 33}
    weights = [MemoryWeight.random(format, format, (rows, 256), random) for format, rows in shapes.items()]
    x = exact_activations(random, 300, 256)
    y = compute(lambda graph, x: graph.linears("matmul", x, *map(Projection, weights))[which], [x], kernels)
    assert_matmul(y, x, weights[which])
