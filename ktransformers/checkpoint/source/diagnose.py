"""Errors for paths that hold no usable model, each with its cure."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from ktransformers.checkpoint.source.layouts import PIECE, gguf_files, safetensors_weights, visible
from ktransformers.errors import ModelError

WHAT_A_MODEL_IS = (
    "Give a GGUF file, a folder of GGUF or safetensors files, a hub id such as org/name, or a name from `kt list`."
)
SIDE_FILE = "which by its name is a draft or another side file, and no model"

_UNFINISHED = (".incomplete", ".part", ".crdownload", ".aria2")
_FINISH = "Let it finish, or resume it with the program that started it."
_OTHER_FORMAT = re.compile(r"pytorch_model.*\.bin|consolidated.*\.(pth|safetensors)", re.IGNORECASE)


def known_cause(where: str, names: list[str]) -> ModelError | None:
    """Why these file names include no model, if they show it."""
    shown = visible(names)
    # `hf download --local-dir` hides its unfinished files under .cache.
    if unfinished := sorted(name for name in names if name.lower().endswith(_UNFINISHED)):
        return ModelError(f"The download of {where} is unfinished: there is only {unfinished[0]}. {_FINISH}")
    if pieces := [name for name in shown if PIECE.search(name)]:
        whole = PIECE.sub("", pieces[0])
        pattern = whole + ("-split-*" if pieces[0][len(whole)] == "-" else ".part*")
        return ModelError(
            f"{where} is a GGUF file cut into pieces, such as {pieces[0]}, which cannot be read apart. "
            f"Put them all in one folder and join them in order, as in `cat {pattern} > {whole}`."
        )
    if other := [name for name in shown if _OTHER_FORMAT.fullmatch(name)]:
        kind = "PyTorch's pickle format" if not other[0].lower().endswith(".safetensors") else "Mistral's own layout"
        return ModelError(
            f"{where} has its weights only in {kind} ({other[0]}), which is not read. "
            "Use a safetensors or GGUF version of the model, or convert it with transformers' save_pretrained."
        )
    return None


def no_model(where: str, names: list[str]) -> ModelError:
    paths = map(PurePosixPath, visible(names))
    folders = sorted({str(path.parent) for path in paths if safetensors_weights([path.name])})
    if folders:
        return ModelError(
            f"{where} holds no GGUF or safetensors weights itself, but these subfolders do: {', '.join(folders)}. "
            "Give the path of the one that you want."
        )
    cure = (
        "Download them, or give the files that have them as --experts." if "config.json" in names else WHAT_A_MODEL_IS
    )
    but = f" but {side_files[0]}, {SIDE_FILE}" if (side_files := gguf_files(names)) else ""
    return known_cause(where, names) or ModelError(f"{where} holds no GGUF or safetensors weights{but}. {cure}")


def check_not_adapter(where: str, names: list[str], path: str | None = None) -> None:
    """A model's folder may hold an adapter's config too, beside its own weights."""
    weights = safetensors_weights(names) + gguf_files(names)
    if "adapter_config.json" in names and all(name.startswith("adapter_") for name in weights):
        raise ModelError(
            f"{where} is a LoRA adapter, which cannot run alone. "
            f"Give its base model as MODEL, and add --lora NAME={path or where}"
        )


def check_links(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.is_symlink() and not path.exists():
            raise ModelError(
                f"{path} is a dangling symbolic link: its target, {path.readlink()}, does not exist. "
                "Mount or restore the target, or copy the model again with `cp -rL`, which follows links."
            )


def check_finished(paths: Iterable[Path]) -> None:
    for path in paths:
        # aria2 gives a file its whole size at once, so its holes would load as weights. Browsers leave it empty.
        endings = (".aria2",) if path.exists() and path.stat().st_size else _UNFINISHED
        for ending in endings:
            if (marker := Path(f"{path}{ending}")).is_file():
                raise ModelError(f"The download of {path} is unfinished: {marker.name} is still there. {_FINISH}")
