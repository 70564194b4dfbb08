"""Downloads from the Hugging Face hub, into its usual cache."""

import glob
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from ktransformers.errors import ModelError


class Repository:
    def __init__(self, id: str) -> None:
        self._id = id
        self._commit: str | None = None
        self._offline_copy: Path | None = None

    def file_names(self) -> list[str]:
        """The files on the hub or, when it is out of reach, those in the cache."""
        try:
            info = huggingface_hub.model_info(self._id, timeout=10)
        except Exception as error:  # the network errors belong to whichever HTTP library this hub release uses
            try:
                folder = self._offline_copy = self._cached_snapshot()
            except (OSError, ValueError):
                raise self._explained(error) from error
            return [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
        self._commit = info.sha
        return [file.rfilename for file in info.siblings or []]

    def download(self, names: list[str]) -> Path:
        if self._offline_copy:
            return self._offline_copy
        # snapshot_download would ask the hub again, and draw its bars, with nothing to fetch.
        cached = [huggingface_hub.try_to_load_from_cache(self._id, name, revision=self._commit) for name in names]
        if cached and all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parents[names[0].count("/")]
        try:
            return Path(huggingface_hub.snapshot_download(self._id, allow_patterns=[glob.escape(n) for n in names]))
        except Exception as error:
            raise self._explained(error) from error

    def _cached_snapshot(self) -> Path:
        # Only some of a repository's files are ever downloaded, so none may be required here.
        return Path(huggingface_hub.snapshot_download(self._id, local_files_only=True, allow_patterns=[]))

    def _explained(self, error: Exception) -> ModelError:
        if isinstance(error, errors.GatedRepoError):
            return ModelError(f"{self._id} is gated. Accept its terms on its hub page, then run `hf auth login`.")
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            return ModelError(
                f"{self._id} is neither a path here nor a model that the hub will give you. "
                "Check the spelling, or run `hf auth login` if it is private."
            )
        reason = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        return ModelError(
            f"Cannot download {self._id}: {reason}. Check the network, the free disk space, HF_ENDPOINT and "
            "HF_HUB_OFFLINE, then try again: finished files are kept."
        )
