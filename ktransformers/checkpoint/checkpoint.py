"""A model's config and tensors, from headers alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from kt_machine.collector import gc_disabled
from ktransformers.checkpoint.config import Config
from ktransformers.checkpoint.files import read_json
from ktransformers.checkpoint.gguf.config import config_from_gguf
from ktransformers.checkpoint.gguf.model import read_gguf_model
from ktransformers.checkpoint.gguf.side_files import check_config_is_model, check_gguf_is_model
from ktransformers.checkpoint.mtp import mtp_tensors, mtp_tensors_beside
from ktransformers.checkpoint.names import with_gguf_names, without_unused
from ktransformers.checkpoint.safetensors.model import read_safetensors_model
from ktransformers.checkpoint.safetensors.quantized import with_scales
from ktransformers.checkpoint.tensor import FileTensor, Tensor
from ktransformers.errors import ModelError

_SAME_MODEL = "The config and the weights must come from the same model: download them again."


@dataclass
class Checkpoint:
    path: Path  # where the tokenizer is
    metadata: Mapping[str, Any] | None  # if that is a GGUF, its keys
    config: Config
    tensors: dict[str, Tensor]
    converted: bool  # by llama.cpp, which reorders and offsets some weights
    experts_source: str | None = None  # what came from --experts
    stored: Mapping[str, Tensor] = field(default_factory=dict)  # under the files' own names, unused ones too
    _taken: set[str] = field(default_factory=set, init=False)

    @classmethod
    def open(cls, path: Path, config: Config | None = None) -> "Checkpoint":
        """Takes a GGUF file, or a folder of safetensors files. `config` serves a folder that has none."""
        # Headers make a million objects and no cycles. Searching them for some would double the time.
        with gc_disabled():
            if not path.is_dir():
                metadata, stored = read_gguf_model(path)
                check_gguf_is_model(path, metadata, stored)
                config = config_from_gguf(str(path), metadata, stored)
                return cls(
                    path, metadata, config, _by_name(without_unused(stored, config), config), True, stored=stored
                )
            config = config if config and not (path / "config.json").exists() else config_in(path)
            files = read_safetensors_model(path, config)
            tensors = with_scales(without_unused(files, config), config)
            return cls(path, None, config, _by_name(tensors, config), False, stored=files)

    def with_mtp(self) -> "Checkpoint | None":
        """With the tensors of its layer for multi-token prediction, if it has one."""
        stored = mtp_tensors(self.stored, self.config)
        if not stored and self.metadata:
            stored = mtp_tensors_beside(self.path, self.metadata, self.config)
        if not stored:
            return None
        own = _by_name(
            stored if self.converted else with_scales(cast(dict[str, FileTensor], stored), self.config), self.config
        )
        return replace(self, tensors=self.tensors | own)

    @property
    def _files(self) -> str:
        return f"{self.path} (with {self.experts_source})" if self.experts_source else str(self.path)

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def take(self, name: str, *shape: int) -> Tensor:
        tensor = self.tensors.get(name)
        if tensor is None:
            raise ModelError(f"{self._files} lacks the tensor {name}, which its config calls for. {_SAME_MODEL}")
        self._taken.add(name)
        if tensor.shape == shape:
            return tensor
        # Files differ in where they put a dimension of one.
        same_sizes = [size for size in tensor.shape if size != 1] == [size for size in shape if size != 1]
        if same_sizes and tensor.shape[-1:] == shape[-1:] and isinstance(tensor, FileTensor):
            return replace(tensor, shape=shape)
        raise ModelError(
            f"{name} in {tensor.parts[0].entries[0].path} has the shape {list(tensor.shape)}, "
            f"but its config calls for {list(shape)}. {_SAME_MODEL}"
        )

    def take_if_present(self, name: str, *shape: int) -> Tensor | None:
        return self.take(name, *shape) if name in self else None

    def ignore(self, *prefixes: str) -> None:
        for name in [name for name in self.tensors if name.startswith(prefixes)]:
            del self.tensors[name]

    def check_all_taken(self) -> None:
        """A tensor that nothing uses means a variant of the family, which would run and give wrong answers."""
        if left := sorted(self.tensors.keys() - self._taken):
            raise ModelError(
                f"{self._files} has tensors that its config does not call for, such as {left[0]:.200}. It is a variant "
                "that this release does not know, or the config is another model's. Upgrade ktransformers, or "
                "check that the config and the weights belong together."
            )


def config_in(folder: Path) -> Config:
    file = folder / "config.json"
    if not file.exists():
        raise ModelError(
            f"{file} is missing. Download it into that folder, or give a folder with the config and the tokenizer as "
            f"the model, and this one as --experts."
        )
    check_config_is_model(folder, config := Config.from_json(str(file), read_json(file)))
    return config


def _by_name(tensors: Mapping[str, Tensor], config: Config) -> dict[str, Tensor]:
    named: dict[str, Tensor] = {}
    for tensor in with_gguf_names(tensors.values(), config):
        if named.setdefault(tensor.name, tensor) is not tensor:
            raise ModelError(
                f"The files beside {config.source} hold {tensor.name} in two forms. Keep one model in a folder."
            )
    return named
