"""Samples of weights that identify an adapter's base model in any format, since fine-tunes share every shape.

Format 1 has some weights that a LoRA never changes. Format 2 adds some that it does (see projection.py).
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.lora.adapter import FINGERPRINT_FILE, Adapter
from ktransformers.checkpoint.lora.merged import Move, shows_a_merge, shows_a_whole_merge
from ktransformers.checkpoint.lora.projection import Sample, sample_modules
from ktransformers.checkpoint.name_table import our_name
from ktransformers.checkpoint.rounding import within_rounding
from ktransformers.checkpoint.source.locate import locate
from ktransformers.errors import ModelError
from ktransformers.quant_types import FLOAT_TYPES

_FORMAT = 2
_VALUES = 64
_ROUNDING = 2**-8  # of BF16
_MIN_NOISE = 1e-4  # of the weights' size, for a sample that shows none
_MAX_OUTLIER_SHARE = 1 / 8  # of the quantized samples, which an outlier beside them may have made coarse


def model_fingerprint(checkpoint: Checkpoint) -> dict[str, Any]:
    """Format 1. From the first router, or else the last norm, since neither is ever quantized."""
    routers = [name for name in checkpoint.tensors if name.endswith(".ffn_gate_inp.weight")]
    name = min(routers, key=lambda name: int(name.split(".")[1]), default="output_norm.weight")
    return {"format": 1, "tensor": name, "values": checkpoint.tensors[name].row_floats(0, 0, 1)[0, :_VALUES].tolist()}


def adapter_fingerprint(adapter: Adapter, checkpoint: Checkpoint) -> dict[str, Any]:
    modules = _samples(adapter, checkpoint)
    return model_fingerprint(checkpoint) | {"format": _FORMAT, "adapter": _digest(adapter), "modules": modules}


def mismatch(adapter: Adapter, checkpoint: Checkpoint) -> Literal["merged", "other weights"] | None:
    """Why the checkpoint is not the adapter's base model, if its weights show that."""
    fingerprint, path, current = (
        adapter.fingerprint,
        adapter.folder / FINGERPRINT_FILE,
        sample_modules(checkpoint, adapter),
    )
    if isinstance(version := fingerprint.get("format"), int) and version > _FORMAT:
        raise ModelError(
            f"{path} has format {version}, from a newer release, and this one reads up to {_FORMAT}. "
            "Upgrade ktransformers."
        )
    try:
        if fingerprint and not _matches(checkpoint, fingerprint):
            return "other weights"
        pairs = _pairs(current, fingerprint["modules"] if version == _FORMAT else {})
        # An adapter that was trained further, or scaled, has another direction than the one that was measured.
        is_current, differs = bool(pairs) and fingerprint["adapter"] == _digest(adapter), _samples_differ(pairs)
        if is_current and _has_moved(pairs):
            return "merged"
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ModelError(f"{path} is damaged. Copy it again from the adapter's source, or delete it.") from None
    if not is_current:
        pairs = _pairs(current, _samples_of_base_model(adapter, checkpoint))
        if _has_moved(pairs) if pairs else _projection_shows_merge(current):
            return "merged"
    return "other weights" if differs else None


def _samples(adapter: Adapter, checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        module: {"type": own.type, "reach": own.projection, "values": own.first_row[:_VALUES].tolist()}
        for module, own in sample_modules(checkpoint, adapter).items()
    }


def _pairs(current: Mapping[str, Sample], samples: Mapping[str, Any]) -> list[tuple[Sample, Any]]:
    return [(current[module], recorded) for module, recorded in samples.items() if module in current]


def _samples_of_base_model(adapter: Adapter, served: Checkpoint) -> dict[str, Any]:
    """If the base model is on this machine. A relative path is tried from each of the adapter's parent folders."""
    if not adapter.base:
        return {}
    fingerprint = adapter.fingerprint or model_fingerprint(served)
    is_adapted = any(
        our_name(f"{module}.weight") == fingerprint["tensor"] for module in adapter.modules
    )  # a router may be
    around = (str(folder / adapter.base) for folder in adapter.folder.absolute().parents)
    for name in dict.fromkeys((adapter.base, *around)):
        with suppress(ModelError, OSError, KeyError):  # it is gone, or is no model that has a fingerprint
            if (path := locate(name, download=False)).samefile(served.path):
                break
            base = Checkpoint.open(path)
            if is_adapted or _matches(base, fingerprint):
                return _samples(adapter, base)
    return {}


def _matches(checkpoint: Checkpoint, fingerprint: Mapping[str, Any]) -> bool:
    own, values = model_fingerprint(checkpoint), np.array(fingerprint["values"], float)
    if fingerprint["tensor"] != own["tensor"] or len(values) != len(own["values"]):
        return False
    return bool(np.linalg.norm(values - own["values"]) <= _ROUNDING * np.linalg.norm(own["values"]))


def _has_moved(pairs: list[tuple[Sample, Any]]) -> bool:
    moves = []
    for sample, recorded in pairs:
        noise = float(np.sqrt(np.mean((sample.first_row[:_VALUES] - recorded["values"]) ** 2)))
        moves.append(Move(sample.projection - recorded["reach"], sample.delta_norm, noise + _MIN_NOISE * sample.rms))
    if any(recorded["type"] not in FLOAT_TYPES for _, recorded in pairs):
        return shows_a_whole_merge(moves)
    return shows_a_merge(moves, exact=all(sample.type in FLOAT_TYPES for sample, _ in pairs))


def _projection_shows_merge(current: Mapping[str, Sample]) -> bool:
    """Without the original weights, the weights themselves are the noise, so only a strong adapter shows."""
    return shows_a_whole_merge([Move(own.projection, own.delta_norm, own.rms) for own in current.values()])


def _samples_differ(pairs: list[tuple[Sample, Any]]) -> bool:
    odd = [
        {sample.type, recorded["type"]}
        for sample, recorded in pairs
        if not within_rounding(
            sample.first_row[None, :_VALUES], np.array([recorded["values"]], "f4"), sample.type, recorded["type"]
        )[0]
    ]
    return any(types <= set(FLOAT_TYPES) for types in odd) or len(odd) > max(1, _MAX_OUTLIER_SHARE * len(pairs))


def _digest(adapter: Adapter) -> str:
    digest = hashlib.sha256()
    for _, factors in sorted(adapter.modules.items()):
        for factor in factors:
            digest.update(factor.tobytes())
    return digest.hexdigest()
