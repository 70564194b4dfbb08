"""The quantized formats of safetensors files, where a weight is a tensor of codes and others of scales."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from ktransformers.checkpoint.config import Config
from ktransformers.checkpoint.safetensors.quantization_config import USE_ANOTHER, quantization_of
from ktransformers.checkpoint.safetensors.sharded_qkv import take_sharded_qkv
from ktransformers.checkpoint.safetensors.zero_points import COMPRESSED_TENSORS, with_zeros
from ktransformers.checkpoint.scaled import ScaledTensor, one_for_each_matrix
from ktransformers.checkpoint.tensor import DOWNLOAD_AGAIN, FileTensor, Tensor
from ktransformers.errors import ModelError
from ktransformers.quant_types import FLOAT_TYPES, PANEL_ROWS

# The scales of activations and of the KV cache serve engines that round those to FP8 or FP4. We keep them in more bits.
_UNUSED = re.compile(r"([._](input_(global_)?scale(_ub)?|activation_scale)|\.(([qkv]|kv)_scale|weight_shape))$")
_UNKNOWN_PART = ("_zero_point", "_g_idx", "_global_scale", "weight_scale_2", "pre_quant_scale")
_SHARD = re.compile(r"\.shard_\d+\.weight$")  # of Qwen's n-gram table, whose shards share one scale
_FP8_COLUMNS, _MX_COLUMNS = 128, 32


def with_scales(stored: Mapping[str, FileTensor], config: Config) -> dict[str, Tensor]:
    """Joins each tensor of codes with its scales."""
    joiner = _Joiner(stored, config)
    joined = list(take_sharded_qkv(joiner.left, config)) if config.values.get("model_type") == "mimo_v2_flash" else []
    joined += [weight for codes in stored.values() if (weight := joiner.join(codes))]
    if odd := next((name for name in joiner.left if name.endswith(_UNKNOWN_PART)), None):
        raise ModelError(
            f"{odd} belongs to an asymmetric, reordered or smoothed quantization that this release does not run. "
            f"{USE_ANOTHER}"
        )
    if twice := next((weight.name for weight in joined if weight.name in joiner.left), None):
        raise ModelError(f"The files beside {config.source} hold {twice} in two forms. Keep one model in a folder.")
    return {**joiner.left, **{weight.name: weight for weight in joined}}


class _Joiner:
    def __init__(self, stored: Mapping[str, FileTensor], config: Config) -> None:
        self.left = {name: tensor for name, tensor in stored.items() if not _UNUSED.search(name)}
        self._stored, self._config, self._quantization = stored, config, quantization_of(config)

    def join(self, codes: FileTensor) -> Tensor | None:
        """The weight, if these are the codes of one."""
        name = codes.name
        if name not in self.left or name.endswith(("scale", "scales", "_scale_inv")):
            return None
        # DeepSeek-V4 has X.scale beside X.weight.
        scales = f"{name}_scale_inv", f"{name}_scale", re.sub(r"(\.weight)?$", ".scale", name, count=1)
        shared = self._stored.get(_SHARD.sub(".weight_scale", name)) if _SHARD.search(name) else None
        if codes.type == "F8_E4M3" and shared and 0 not in codes.shape:
            self.left.pop(shared.name, None)
            weight = _fp8(codes, one_for_each_matrix(shared, codes), None)
        elif codes.type == "F8_E4M3":
            weight = _fp8(codes, self._take(codes, *scales), self._quantization.get("weight_block_size"))
        elif codes.type in ("U8", "I8") and any(other in self.left for other in scales):
            weight = self._fp4(codes, name, self._take(codes, *scales))
        elif name.endswith("_blocks") and codes.type == "U8" and len(codes.shape) == 4:
            flat, name = replace(codes, shape=(*codes.shape[:2], math.prod(codes.shape[2:]))), name[: -len("_blocks")]
            weight = _mxfp4(flat, self._take(codes, f"{name}_scales"))
        elif name.endswith("_packed") and codes.type in ("U8", "I32"):
            name = name.removesuffix("_packed")
            weight = (self._fp4 if codes.type == "U8" else self._int4)(codes, name, self._take(codes, f"{name}_scale"))
        elif name.endswith(".qweight"):
            module = name.removesuffix(".qweight")
            weight, name = self._awq_or_gptq(codes, module), f"{module}.weight"
        else:
            return None
        del self.left[codes.name]
        return weight.named(name)

    def _take(self, codes: FileTensor, *names: str) -> FileTensor:
        name = next((name for name in names if name in self.left), None)
        if name is None or len(codes.shape) < 2 or 0 in codes.shape:
            raise ModelError(
                f"The model lacks the tensor {names[0]}, with the scales of {codes.name}. "
                "Download all of its files again."
            )
        return self.left.pop(name)

    def _fp4(self, codes: FileTensor, name: str, scales: FileTensor) -> Tensor:
        if scales.type != "F8_E4M3":
            return _mxfp4(codes, scales)
        columns = 2 * codes.shape[-1]
        if scales.shape != (*codes.shape[:-1], columns / 16) or columns % 64:
            raise _scale_mismatch(codes, scales, "each 16 columns of NVFP4, in rows of a multiple of 64")
        second = one_for_each_matrix(self._take(codes, f"{name}_scale_2", f"{name}_global_scale"), codes)
        if second.name.endswith("_global_scale"):  # compressed-tensors divides where ModelOpt multiplies
            if second.type != "F32":
                raise _scale_mismatch(codes, second, "all of an NVFP4 matrix as F32")
            second = replace(second, type="F32_INVERSE")
        return ScaledTensor(name, "NVFP4_PAIRS", (*codes.shape[:-1], columns), codes, scales, (1, 16), second)

    def _int4(self, codes: FileTensor, name: str, scales: FileTensor) -> Tensor:
        if f"{name}_zero_point" in self.left or self._quantization["asymmetric"]:
            return with_zeros(COMPRESSED_TENSORS, None, codes, scales, self._take(codes, f"{name}_zero_point"), None)
        return _symmetric_int4(codes, scales)

    def _awq_or_gptq(self, codes: FileTensor, module: str) -> Tensor:
        if not (layout := self._quantization["layout"]):
            raise self._config.wrong("quantization_config", f"AWQ's or GPTQ's, since the model has {codes.name}")
        scales, zeros = (self._take(codes, f"{module}.{part}") for part in ("scales", "qzeros"))
        groups = self.left.pop(f"{module}.g_idx", None)
        return with_zeros(layout, self._quantization.get("group_size"), codes, scales, zeros, groups)


def _fp8(codes: FileTensor, scales: FileTensor, block: object) -> Tensor:
    experts, rows, columns = codes.stack_shape
    scales = replace(scales, type="E8M0") if scales.type == "U8" else scales
    tiles = [(128, 128), (rows, columns), (1, columns), (1, _MX_COLUMNS), (_MX_COLUMNS, _MX_COLUMNS)]
    match block:
        case [int(height), int(width)] if height > 0 and width > 0:
            tiles[0] = height, width
    grids = {(min(t[0], rows), min(t[1], columns)): (-(-rows // t[0]), -(-columns // t[1])) for t in tiles}
    # Files differ in where they put a dimension of one, which decides only between tiles that both fit.
    for tile, grid in sorted(grids.items(), key=lambda item: item[1] != scales.shape[-2:]):
        if _without_ones(scales.shape) != _without_ones((experts, *grid)):
            continue
        if grid[1] == 1 or tile[1] % _FP8_COLUMNS == 0:
            type = "FP8" if grid[0] == 1 or tile[0] % PANEL_ROWS == 0 else "FP8_ROWS"
        elif tile[1] == _MX_COLUMNS and scales.type == "E8M0":
            type = "FP8_MX"
        else:
            continue
        return _joined(type, codes, columns, replace(scales, shape=(*codes.shape[:-2], *grid)), tile)
    raise _scale_mismatch(codes, scales, "128 x 128 blocks, each channel, the whole tensor, or 32 columns as E8M0")


def _mxfp4(codes: FileTensor, scales: FileTensor) -> Tensor:
    columns = 2 * codes.shape[-1]
    if scales.type not in ("U8", "E8M0") or scales.shape != (*codes.shape[:-1], columns / _MX_COLUMNS):
        raise _scale_mismatch(codes, scales, "each 32 columns of 4-bit floats, as powers of two")
    return _joined("MXFP4_PAIRS", codes, columns, replace(scales, type="E8M0"), (1, _MX_COLUMNS))


def _symmetric_int4(codes: FileTensor, scales: FileTensor) -> Tensor:
    columns = 8 * codes.shape[-1]
    if scales.shape[:-1] == codes.shape[:-1] and scales.shape[-1] and columns % scales.shape[-1] == 0:
        group = columns // scales.shape[-1]
        if group % 128 == 0:
            return _joined("INT4_G128", codes, columns, scales, (1, group))
        if group % 32 == 0 and scales.type in FLOAT_TYPES:
            return _joined(f"INT4_{scales.type}", codes, columns, scales, (1, group))
    raise _scale_mismatch(codes, scales, "groups of 32 columns, or of a multiple")


def _joined(type: str, codes: FileTensor, columns: int, scales: FileTensor, tile: tuple[int, int]) -> Tensor:
    if scales.type not in (*FLOAT_TYPES, "E8M0") or len(scales.entries) != len(codes.entries):
        raise ModelError(
            f"{scales.name} has the type {scales.type}, but the scales of such weights must be floats. {DOWNLOAD_AGAIN}"
        )
    return ScaledTensor(codes.name, type, (*codes.shape[:-1], columns), codes, scales, tile)


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _scale_mismatch(codes: FileTensor, scales: FileTensor, expected: str) -> ModelError:
    return ModelError(
        f"{scales.name} is {scales.type} {list(scales.shape)}, which does not fit its weight, {list(codes.shape)}. "
        f"This release takes scales for {expected}. {USE_ANOTHER}"
    )
