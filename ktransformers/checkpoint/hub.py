"""Downloads from the Hugging Face hub, into its usual cache."""

from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from ktransformers.errors import ModelError


class Repository:
    def __init__(self, id: str) -> None:
        self._id = id
        self.unreachable: ModelError | None = None  # why only the cache can be used
        try:
            info = huggingface_hub.model_info(id, timeout=10)
            self._commit, self.file_names = info.sha, [file.rfilename for file in info.siblings or []]
        except Exception as error:  # the network errors belong to whichever HTTP library this hub release uses
            self.unreachable = self._explained(error)
            try:
                folder = self._cached_snapshot()
            except (OSError, ValueError):
                raise self.unreachable from error
            self._commit = folder.name
            self.file_names = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]

    def download(self, names: list[str]) -> Path:
        """Returns the folder. One file at a time, on this thread, so that Ctrl-C stops it and each bar is closed."""
        for name in names:
            path = huggingface_hub.try_to_load_from_cache(self._id, name, revision=self._commit)
            if not isinstance(path, str):
                if self.unreachable:
                    raise self.unreachable
                try:
                    path = huggingface_hub.hf_hub_download(self._id, name)
                except Exception as error:
                    raise self._explained(error) from error
        return Path(str(path)).parents[names[-1].count("/")]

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
