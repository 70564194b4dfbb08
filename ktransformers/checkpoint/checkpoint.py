"""A model's config and tensors, from headers alone."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ktransformers.checkpoint.config import Config
from ktransformers.checkpoint.files import read_json
from ktransformers.checkpoint.gguf_file import read_gguf
from ktransformers.checkpoint.locate import shards_of
from ktransformers.checkpoint.names import with_gguf_names
from ktransformers.checkpoint.safetensors_file import read_safetensors
from ktransformers.checkpoint.tensor import Tensor
from ktransformers.errors import ModelError

_SAME_MODEL = "The config and the weights must come from the same model: download them again."


class Checkpoint:
    def __init__(
        self, path: Path, config: Config, tensors: Iterable[Tensor], metadata: Mapping[str, Any] | None = None
    ) -> None:
        self.path = path
        self.config = config
        self.metadata = metadata  # a GGUF's keys; None for safetensors
        self._tensors: dict[str, Tensor] = {}
        self._taken: set[str] = set()
        for tensor in tensors:
            if (first := self._tensors.setdefault(tensor.name, tensor)) is not tensor:
                raise ModelError(
                    f"{tensor.name} is in both {first.extents[0].path} and {tensor.extents[0].path}. "
                    "Keep one model in a folder."
                )

    @classmethod
    def open(cls, path: Path) -> "Checkpoint":
        """Takes a GGUF file, or a folder of safetensors files."""
        if not path.is_dir():
            shards = [read_gguf(Path(shard)) for shard in shards_of(path)]
            metadata, tensors = shards[0][0], [tensor for _, tensors in shards for tensor in tensors]
            return cls(path, Config.from_gguf(str(path), metadata), tensors, metadata)
        config = Config.from_json(str(path / "config.json"), read_json(path / "config.json"))
        tensors = [tensor for file in _safetensors_files(path) for tensor in read_safetensors(file)]
        return cls(path, config, (renamed for tensor in tensors for renamed in with_gguf_names(tensor)))

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def take(self, name: str, *shape: int) -> Tensor:
        tensor = self._tensors.get(name)
        if tensor is None:
            raise ModelError(f"{self.path} lacks the tensor {name}, which its config calls for. {_SAME_MODEL}")
        if tensor.shape != shape:
            raise ModelError(
                f"{name} in {self.path} has the shape {list(tensor.shape)}, "
                f"but its config calls for {list(shape)}. {_SAME_MODEL}"
            )
        self._taken.add(name)
        return tensor

    def take_if_present(self, name: str, *shape: int) -> Tensor | None:
        return self.take(name, *shape) if name in self else None

    def check_all_taken(self) -> None:
        """A tensor that nothing uses means a variant of the family, which would run and give wrong answers."""
        if left := sorted(self._tensors.keys() - self._taken):
            raise ModelError(
                f"{self.path} has {len(left)} tensors that its config does not call for, such as {left[0]}. "
                f"It may be an unsupported variant. {_SAME_MODEL}"
            )


def _safetensors_files(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").exists():
        return [folder / "model.safetensors"]
    if not index.exists():
        return sorted(folder.glob("*.safetensors"))
    weight_map = read_json(index).get("weight_map")
    if not isinstance(weight_map, dict):
        raise ModelError(f"{index} has no weight_map. Download the file again.")
    return sorted({folder / Path(str(name)).name for name in weight_map.values()})
