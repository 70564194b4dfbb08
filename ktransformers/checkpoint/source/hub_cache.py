"""One repository's folder in the hub cache. Local paths need this too, so it avoids the slow huggingface_hub."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ktransformers.checkpoint.source.layouts import INDEX
from ktransformers.errors import ModelError


def cache_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser().resolve()


@contextmanager
def using_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"Cannot use the hub cache: {error}. Check its permissions, and HF_HUB_CACHE.") from error


class _Listing(NamedTuple):
    """Our record of a commit, so that a hub id means the same files offline as online."""

    files: list[str]
    revisions: list[str]  # that have resolved to it


class CachedRepo:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of(cls, cache: Path, repo_id: str) -> "CachedRepo":
        return cls(cache / "--".join(("models", *repo_id.split("/"))))

    @classmethod
    def at(cls, folder: Path) -> "CachedRepo | None":
        return cls(folder) if (folder / "snapshots").is_dir() and folder.resolve().name.startswith("models--") else None

    @property
    def repo_id(self) -> str:
        return self.folder.resolve().name.removeprefix("models--").replace("--", "/")

    def snapshot(self, commit: str) -> Path:
        return self.folder / "snapshots" / commit

    def partial_files(self) -> list[Path]:
        return list(self.folder.glob("blobs/*.incomplete"))

    def lock_of(self, partial: Path) -> Path:
        return self.folder.parent / ".locks" / self.folder.name / f"{partial.name.partition('.')[0]}.lock"

    def snapshots(self, revision: str | None = None) -> list[Path]:
        """Of that revision, or all. Its current one comes first, and then the newest."""
        current = self._ref(revision or "main")

        def matches(commit: str) -> bool:
            listing = self._listing(commit)
            return commit in (current, revision) or revision in (None, *(listing.revisions if listing else ["main"]))

        folders = [path for path in self.folder.glob("snapshots/*") if path.is_dir() and matches(path.name)]
        return sorted(folders, key=lambda path: (path.name != current, -path.stat().st_mtime))

    def revisions_of(self, commit: str) -> list[str]:
        """Those that lead to the commit, or else those that once did. main comes first."""
        past = listing.revisions if (listing := self._listing(commit)) else []
        current = self._refs_to(commit) + [commit] * (commit in past)
        return sorted(current or past, key=lambda revision: revision != "main")

    def records_of(self, commit: str) -> list[Path]:
        """The files outside its snapshot that describe a commit."""
        refs = [self.folder / "refs" / revision for revision in self._refs_to(commit)]
        return [*refs, *self.folder.glob(f".ktransformers/{commit}.json")]

    def knows_all_files(self, commit: str) -> bool:
        return self._listing(commit) is not None

    def file_names(self, commit: str) -> list[str]:
        """The commit's files, downloaded or not, as far as they are known here."""
        if listing := self._listing(commit):
            return listing.files
        snapshot = self.snapshot(commit)  # another program downloaded it
        names = {path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if not path.is_dir()}
        if "model.safetensors" not in names:
            with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
                names.update(map(str, json.loads((snapshot / INDEX).read_bytes())["weight_map"].values()))
        return sorted(names)

    def save_listing(self, commit: str, revision: str, files: list[str]) -> None:
        revisions = listing.revisions if (listing := self._listing(commit)) else []
        if revision not in revisions:
            self._write(f".ktransformers/{commit}.json", json.dumps(_Listing(files, [*revisions, revision])._asdict()))

    def set_ref(self, revision: str, commit: str) -> None:
        """huggingface_hub writes none, since we download by commit."""
        if commit not in (revision, self._ref(revision)):
            self._write(f"refs/{revision}", commit)

    def _ref(self, revision: str) -> str | None:
        with suppress(OSError, ValueError):
            return (self.folder / "refs" / revision).read_text().strip()
        return None

    def _refs_to(self, commit: str) -> list[str]:
        names = (path.relative_to(self.folder / "refs").as_posix() for path in self.folder.glob("refs/**/*"))
        return sorted(name for name in names if self._ref(name) == commit)

    def _listing(self, commit: str) -> _Listing | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads((self.folder / ".ktransformers" / f"{commit}.json").read_bytes())
            return _Listing([str(name) for name in saved["files"]], list(saved.get("revisions", ["main"])))
        return None

    def _write(self, name: str, text: str) -> None:
        path, temporary = self.folder / name, self.folder / f".{uuid.uuid4().hex}.tmp"
        with suppress(OSError):  # a cache that is shared read-only must still serve its models
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                temporary.write_text(text)
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)
