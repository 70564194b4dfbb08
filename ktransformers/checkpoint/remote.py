"""Weight files that are not downloaded yet. An empty file holds the place of each, and its bytes come from afar."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, Protocol


class RemoteFile(Protocol):
    def open(self) -> None:
        """Gives the placeholder the size of the real file."""

    def read_header(self, offset: int, size: int) -> bytes: ...

    def read(self, offset: int, size: int) -> bytes: ...


_files: ContextVar[Mapping[Path, RemoteFile] | None] = ContextVar("remote_files", default=None)


@contextmanager
def reading_remotely(files: Mapping[Path, RemoteFile]) -> Iterator[None]:
    token = _files.set({**(_files.get() or {}), **files})
    try:
        yield
    finally:
        _files.reset(token)


def remote_file(path: Path) -> RemoteFile | None:
    return (_files.get() or {}).get(path)


def open_anywhere(path: Path) -> BinaryIO:
    remote = remote_file(path)
    return _RemoteStream(path, remote) if remote else path.open("rb")


class _RemoteStream(io.FileIO):
    """The placeholder keeps the position."""

    def __init__(self, path: Path, remote: RemoteFile) -> None:
        remote.open()
        super().__init__(path)
        self._remote = remote

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:
            raise NotImplementedError("a weight file is never read whole")
        data = self._remote.read_header(self.tell(), size)
        self.seek(len(data), io.SEEK_CUR)
        return data
