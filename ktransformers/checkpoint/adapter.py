"""A LoRA adapter in PEFT's format."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktransformers.checkpoint.files import read_json, read_optional_json
from ktransformers.checkpoint.safetensors_file import read_safetensors
from ktransformers.checkpoint.tensor import Entry, Stored
from ktransformers.errors import ModelError
from ktransformers.stored import FLOAT_TYPES

CONFIG_FILE, WEIGHTS_FILE, MARK_FILE = "adapter_config.json", "adapter_model.safetensors", "base_model.json"
MERGE_IT = "Merge it into its model with PEFT's merge_and_unload(), and serve the result."

_KEY = re.compile(r"(?:base_model\.model\.)?(.+)\.lora_([AB])(?:\.default)?\.weight")
# With any of these, the result is not the model's weights plus a product.
_VARIANTS = (
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
)
_CHANGES_THE_MODEL = re.compile(r"pissa|olora|corda|loftq|lora_ga|astra", re.IGNORECASE)


class Factors(NamedTuple):
    """A weight grows by up @ down."""

    down: NDArray[np.float32]
    up: NDArray[np.float32]


@dataclass(frozen=True)
class Adapter:
    name: str
    folder: Path
    base: str | None  # what it calls its model
    mark: Mapping[str, Any]  # see mark.py
    modules: Mapping[str, Factors]  # by transformers' names

    def __str__(self) -> str:
        return f"The adapter {self.name} ({self.folder})"


def read_adapter(name: str, path: Path) -> Adapter:
    folder = path.parent if path.name in (CONFIG_FILE, WEIGHTS_FILE) else path
    _check_files(name, folder)
    config = read_json(folder / CONFIG_FILE)
    base, modules = config.get("base_model_name_or_path"), dict[str, Factors]()
    adapter = Adapter(name, folder, str(base) if base else None, read_optional_json(folder / MARK_FILE), modules)
    _check_kind(adapter, config)
    halves: dict[str, dict[str, Entry]] = {}
    for key, entry in read_safetensors(folder / WEIGHTS_FILE).items():
        if ".experts." in key:
            raise ModelError(f"{adapter} changes routed experts, as in {key:.200}, but those stay frozen. {MERGE_IT}")
        if not (parts := _KEY.fullmatch(key)):
            raise ModelError(f"{adapter} has {key:.200}, but only LoRA on linear layers can be served. {MERGE_IT}")
        halves.setdefault(parts[1], {})[parts[2]] = entry
    if not halves:
        raise ModelError(f"{adapter} has no tensors. Save it again.")
    modules.update({module: _factors(adapter, config, module, pair) for module, pair in halves.items()})
    return adapter


def _check_files(name: str, folder: Path) -> None:
    try:
        names = {path.name for path in folder.iterdir()}
    except OSError as error:
        cure = "Give the folder with its adapter_config.json. `hf download ID` prints that of one from the hub."
        raise ModelError(f"Cannot read the adapter {name} in {folder}: {error.strerror}. {cure}") from None
    if WEIGHTS_FILE not in names and "adapter_model.bin" in names:
        raise ModelError(f"{folder} holds a pickle, which can run code. Save the adapter with a newer PEFT.")
    if missing := {CONFIG_FILE, WEIGHTS_FILE} - names:
        cure = "Give the folder that `kt train` or PEFT has written, once its training has ended."
        raise ModelError(f"{folder} is no adapter: it has no {min(missing)}. {cure}")


def _check_kind(adapter: Adapter, config: Mapping[str, Any]) -> None:
    if (kind := config.get("peft_type", "LORA")) != "LORA":
        raise ModelError(f"{adapter} is of the type {kind!s:.40}, but only LoRA can be served. {MERGE_IT}")
    if variant := next((key for key in _VARIANTS if config.get(key)), None):
        raise ModelError(f"{adapter} has {variant}, but only plain LoRA can be served. {MERGE_IT}")
    if _CHANGES_THE_MODEL.match(start := str(config.get("init_lora_weights"))):
        raise ModelError(f"{adapter} began with {start:.40}, which changes the model's own weights too. {MERGE_IT}")


def _factors(adapter: Adapter, config: Mapping[str, Any], module: str, pair: Mapping[str, Entry]) -> Factors:
    sound = len(pair) == 2 and all(e.type in FLOAT_TYPES and len(e.shape) == 2 and all(e.shape) for e in pair.values())
    if not sound or pair["A"].shape[0] != pair["B"].shape[1]:
        raise ModelError(f"{adapter} is damaged: {module:.200} needs two float matrices of one rank. Save it again.")
    down, up = (Stored.of(pair[half]).floats() for half in "AB")
    with np.errstate(all="ignore"):
        up = up * np.float32(_alpha(adapter, config, module) / len(down) ** (0.5 if config.get("use_rslora") else 1))
    if not (np.isfinite(down).all() and np.isfinite(up).all()):
        raise ModelError(f"{adapter} has a NaN or an infinity in {module:.200}. Train it at a lower learning rate.")
    return Factors(down, up)


def _alpha(adapter: Adapter, config: Mapping[str, Any], module: str) -> float:
    try:
        patterns = (config.get("alpha_pattern") or {}).items()
        own = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module))
        if math.isfinite(alpha := next(own, config.get("lora_alpha", 8))):
            return float(alpha)
    except (AttributeError, TypeError, OverflowError, re.error):
        pass
    raise ModelError(
        f"In {adapter.folder / CONFIG_FILE}, lora_alpha must be a number, and alpha_pattern a table of numbers by "
        "regular expressions. Correct it."
    )
