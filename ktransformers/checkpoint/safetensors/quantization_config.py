"""What a model's config says of its quantization. A format that we lack is refused here, before any weight comes."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ktransformers.checkpoint.config import Config
from ktransformers.checkpoint.files import read_json
from ktransformers.errors import ModelError

USE_ANOTHER = "Use an FP8, NVFP4, MXFP4, AWQ or GPTQ int4 version of the model, the unquantized one, or a GGUF file."

_METHODS = (
    *("fp8", "fbgemm_fp8", "mxfp8", "mxfp4", "awq", "gptq", "compressed-tensors"),
    *("modelopt", "modelopt_fp4", "modelopt_mixed"),
)
_MODELOPT_ALGORITHMS = (
    *("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "MXFP8", "MIXED_PRECISION"),
    *("NVFP4", "W4A16_NVFP4", "MXFP4", "W4A16_MXFP4", "W4A8_MXFP4_FP8"),
)
_LAYOUTS = {"awq": ("gemm",), "gptq": ("gptq", "gptq_v2")}  # the first is the default
_COMPRESSED_FORMATS = (
    *("dense", "mixed-precision", "float-quantized", "naive-quantized", "mxfp8-quantized"),
    *("pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized"),
)
_REORDERED = "reordered by their activations"


def quantization_of(config: Config) -> dict[str, Any]:
    """The settings for weights, from either level of quantization_config.

    They also get the `layout` of AWQ or GPTQ, and whether all of compressed-tensors' integers are `asymmetric`.
    """
    given = config.values.get("quantization_config") or {}
    if not isinstance(given, dict):
        raise config.wrong("quantization_config", "an object")
    _refuse(config.source, _lacking(given))
    # ModelOpt's older releases leave config.json as it was.
    if (source := Path(config.source)).name == "config.json" and (
        beside := source.with_name("hf_quant_config.json")
    ).is_file():
        _refuse(str(beside), _lacking_in_modelopt(_section(read_json(beside), "quantization")))
    groups = [_section(group, "weights") for group in _sections(given, "config_groups")]
    for weights in groups:
        if weights.get("block_structure"):
            given = given | {"weight_block_size": weights["block_structure"]}
    symmetries = {weights.get("symmetric") is not False for weights in groups if weights.get("type") == "int"}
    return given | {"layout": _layout(given), "asymmetric": symmetries == {False}}


def _refuse(source: str, kinds: Iterator[str]) -> None:
    for kind in kinds:
        raise ModelError(
            f"{source} says that the weights are {kind:.200}, which this release does not run. {USE_ANOTHER}"
        )


def _lacking(given: Mapping[str, Any]) -> Iterator[str]:
    """Names each thing in these settings that we do not run."""
    if (method := given.get("quant_method", "fp8")) not in _METHODS:
        yield f"quantized by {method}"
    if str(given.get("fmt")).lower() == "e5m2":
        yield "FP8 E5M2"
    yield from _lacking_in_modelopt(given)
    yield from _lacking_block(given.get("weight_block_size"))
    if method in ("awq", "gptq"):
        if (layout := _layout(given)) not in _LAYOUTS[method]:
            yield f"{method.upper()} in the {layout} layout"
        for own in (given, *(dict(given) | override for override in _sections(given, "dynamic"))):
            yield from _lacking_integers(own.get("bits", 4), own.get("group_size"), f"{method.upper()} ")
            # With static groups, or only one, the columns of each group are still neighbours.
            if own.get("desc_act") and not own.get("static_groups") and own.get("group_size") != -1:
                yield f"{_REORDERED} (desc_act)"
    elif method == "compressed-tensors":
        yield from _lacking_in_compressed_tensors(given)


def _layout(given: Mapping[str, Any]) -> str | None:
    if (method := str(given.get("quant_method"))) not in _LAYOUTS:
        return None
    if given.get("is_marlin_format"):
        return "marlin"
    older = given.get("version" if method == "awq" else "checkpoint_format")
    return str(older or given.get("format") or _LAYOUTS[method][0]).lower()


def _lacking_in_modelopt(given: Mapping[str, Any]) -> Iterator[str]:
    for own in (given, *_sections(given, "quantized_layers")):
        if (algorithm := own.get("quant_algo")) and str(algorithm).upper() not in _MODELOPT_ALGORITHMS:
            yield f"ModelOpt's {algorithm}"


def _lacking_in_compressed_tensors(given: Mapping[str, Any]) -> Iterator[str]:
    groups = _sections(given, "config_groups")
    for weights in (_section(group, "weights") for group in groups):
        if weights.get("type") == "int":
            yield from _lacking_integers(weights.get("num_bits"), weights.get("group_size"))
        if weights.get("actorder") in (True, "group", "dynamic"):
            yield f"{_REORDERED} (actorder: {weights['actorder']})"
        yield from _lacking_block(weights.get("block_structure"))
    for own in (given, *groups, _section(given, "sparsity_config")):
        if (format := own.get("format")) and format not in _COMPRESSED_FORMATS:
            yield f"in compressed-tensors' format {format}"
    # A rotation of the weights alone is already in them. Any other must be repeated at run time.
    for scheme in _sections(_section(given, "transform_config"), "config_groups"):
        for step in steps if isinstance(steps := scheme.get("apply"), list) else ():
            if isinstance(step, dict) and step.get("location") not in ("weight_input", "weight_output"):
                yield "made for rotated activations (transform_config)"


def _lacking_integers(bits: object, group_size: object, method: str = "") -> Iterator[str]:
    if bits != 4:
        yield f"{method}int{bits}"
    if isinstance(group_size, int) and group_size > 0 and group_size % 32:
        yield f"{method}int4 in groups of {group_size}"


def _lacking_block(block: object) -> Iterator[str]:
    match block:
        case [int(rows), int(columns)] if columns != 32 and columns % 128:
            yield f"FP8 in blocks of {rows} x {columns}"


def _section(settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    return section if isinstance(section := settings.get(key), dict) else {}


def _sections(settings: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    return [section for section in _section(settings, key).values() if isinstance(section, dict)]
