"""From what a user typed to a file or folder on this machine."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from ktransformers.errors import ModelError

_HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?::(?P<quantization>[\w-]+))?", re.ASCII)
_SHARD = re.compile(r"-(?P<number>\d{5})-of-(?P<count>\d{5})(?=\.gguf$)", re.IGNORECASE)
_WHAT_A_MODEL_IS = "Give a GGUF file, a folder of GGUF or safetensors files, or a hub id such as org/name."


def locate(model: str) -> Path:
    """A GGUF file, or a folder with config.json. Downloads a hub id."""
    try:
        path = Path(model).expanduser()
        if model and path.is_dir():
            return _in_folder(path)
        if path.is_file():
            return path.parent if path.suffix.lower() == ".safetensors" or path.name == "config.json" else path
    except (OSError, RuntimeError) as error:
        raise ModelError(f"Cannot read {model}: {error}. Check the path and its permissions.") from error
    hub_id = _HUB_ID.fullmatch(model)
    if not hub_id or path.suffix.lower() in (".gguf", ".safetensors"):
        raise ModelError(f"There is no file or folder {model!r}. {_WHAT_A_MODEL_IS}")

    from ktransformers.checkpoint.hub import Repository

    repository, quantization = Repository(hub_id["repository"]), hub_id["quantization"]
    names = repository.file_names
    if quantization is None and (wanted := _safetensors_model(names)):
        return repository.download(wanted)
    if repository.unreachable and not _with_quantization(names, quantization):
        raise repository.unreachable
    if quantization and not _with_quantization(names, quantization):
        raise ModelError(f"{model} matches no file. Choose among its GGUF files: {', '.join(_ggufs(names)) or 'none'}.")
    cure = f"Name one by its quantization, as in {hub_id['repository']}:Q4_K_M."
    first = _only_gguf(model, _with_quantization(names, quantization), cure)
    return repository.download(shards_of(PurePosixPath(first))) / first


def shards_of(path: PurePosixPath | Path) -> list[str]:
    """All the files of a split GGUF, given any one of them."""
    shard = _SHARD.search(path.name)
    if not shard:
        return [str(path)]
    names = (_SHARD.sub(f"-{n:05}-of-{shard['count']}", path.name) for n in range(1, max(int(shard["count"]), 1) + 1))
    return [str(path.with_name(name)) for name in names]


def short_name(path: Path) -> str:
    return path.resolve().name if path.is_dir() else Path(_SHARD.sub("", path.name)).stem


def _in_folder(folder: Path) -> Path:
    names = [entry.name for entry in folder.iterdir()]
    if _safetensors_model(names):
        return folder
    return folder / _only_gguf(str(folder), names, "Give the path of the one that you want.")


def _safetensors_model(names: list[str]) -> list[str]:
    # Mistral's repositories hold a second copy of the weights, in a layout of their own.
    top = [name for name in names if "/" not in name and not name.startswith("consolidated")]
    if not any(name.endswith(".safetensors") for name in top):
        return []
    return [name for name in top if name.endswith((".safetensors", ".json", ".jinja"))]


def _ggufs(names: Iterable[str]) -> list[str]:
    """The first shard of each language model. An mmproj file is a model's vision part."""
    files = (name for name in names if name.lower().endswith(".gguf") and "mmproj" not in name.lower())
    return sorted({shards_of(PurePosixPath(name))[0] for name in files})


def _with_quantization(names: list[str], quantization: str | None) -> list[str]:
    ending = re.compile(rf"(^|[-._/]){quantization}\.gguf$", re.IGNORECASE)
    return [name for name in _ggufs(names) if not quantization or ending.search(_SHARD.sub("", name))]


def _only_gguf(where: str, names: list[str], cure: str) -> str:
    models = _ggufs(names)
    if not models:
        raise ModelError(f"{where} holds no GGUF or safetensors weights. {_WHAT_A_MODEL_IS}")
    if len(models) > 1:
        raise ModelError(f"{where} holds several models: {', '.join(models)}. {cure}")
    return models[0]
