"""A file of weights as it was when its header was read. Nothing that was written to it since is ever used."""

import mmap
import os
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kt_machine.file_events import Watch
from kt_machine.files import DIRECT_ALIGNMENT, max_open_files, read_at, read_into, read_uncached
from ktransformers.checkpoint.remote import remote_file
from ktransformers.errors import ModelError

_SAMPLES, _SAMPLE_BYTES = 64, 4096
_UNCACHED_BYTES = 64 << 10  # smaller tensors are a tiny part of a model, and share their pages
_EVENT_SECONDS = 0.05  # `touch` sets the time a moment before its event is queued

_held: "ContextVar[list[WeightFile] | None]" = ContextVar("held", default=None)


@contextmanager
def holding_files() -> Iterator[None]:
    """Files stay open from their header to the end of the block, so that renaming or deleting one does no harm."""
    files: list[WeightFile] = []
    token = _held.set(files)
    try:
        yield
    finally:
        _held.reset(token)
        for file in files:
            file.release()


class _Stamp(NamedTuple):
    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> "_Stamp":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class WeightFile:
    def __init__(self, path: Path, descriptor: int) -> None:
        """`descriptor` is the one that the header is about to be read from."""
        self.path, self._stamp = path, _Stamp.of(os.fstat(descriptor))
        self._remote, self._checking = remote_file(path), threading.Lock()
        self._open: _OpenFile | None = None
        self._mapping: NDArray[np.uint8] | None = None
        # Some models have over a thousand shards, which is more than a process may have open.
        if (held := _held.get()) is not None and len(held) < max_open_files() // 2:
            self._open = _OpenFile(os.dup(descriptor), self._stamp, Watch.of(descriptor))
            held.append(self)

    @property
    def size(self) -> int:
        return self._stamp.size

    def identity(self) -> tuple[object, ...]:
        """It differs for another file, and after any change: unlike mtime, ctime cannot be set back."""
        file = self._open or self._reopened(watched=False)
        found = (
            str(self.path.resolve()),
            *self._stamp[1:],
            os.fstat(file.descriptor).st_ctime_ns,
            file.checksum_of_samples(),
        )
        self._check(file)
        return found

    def read(self, offset: int, size: int) -> NDArray[np.uint8]:
        if self._remote:
            return np.frombuffer(bytearray(self._remote.read(offset, size)), np.uint8)
        # Mapped or cached pages would take memory beside their packed copy.
        file = self._open or self._reopened(watched=False)
        skipped = offset % DIRECT_ALIGNMENT
        data = _aligned_bytes(skipped + size)
        done = (read_uncached if size >= _UNCACHED_BYTES else read_into)(file.descriptor, offset - skipped, data.data)
        self._check(file)
        return data[skipped : min(done, skipped + size)]

    def mapping(self) -> NDArray[np.uint8]:
        """All of the file, since a mapping for each expert would pass the system's limit on their number."""
        if self._mapping is None:
            self._open = file = self._open or self._reopened(watched=True)
            file.take_samples()
            self._check(file)
            try:
                whole = mmap.mmap(file.descriptor, self.size, access=mmap.ACCESS_READ)
            except ValueError:
                raise self._changed("cut short") from None
            self._mapping = np.frombuffer(whole, np.uint8)
        return self._mapping

    def check(self, faulted: bool) -> None:
        """Raises unless all that was read from the mapping so far is as it was. `faulted` tells of a bus error."""
        assert self._open
        try:
            self._check(self._open)
        except OSError:  # as when another machine deletes a file on NFS
            faulted = True
        if faulted:
            raise ModelError(
                f"{self.path} could no longer be read while it was mapped. Check the disk, and load the model again."
            )

    def release(self) -> None:
        """A deleted file keeps its disk space for as long as it is open."""
        if self._mapping is None:
            self._open = None

    def _reopened(self, watched: bool) -> "_OpenFile":
        descriptor = os.open(self.path, os.O_RDONLY)
        return _OpenFile(descriptor, self._stamp, Watch.of(descriptor) if watched else Watch())

    def _check(self, file: "_OpenFile") -> None:
        with self._checking:
            if change := file.change():
                raise self._changed(change)

    def _changed(self, how: str) -> ModelError:
        return ModelError(
            f"{self.path} was {how} while it was in use. Load the model again once the file is whole. "
            "To replace a file that is in use, write the new one beside it and rename it with `mv`."
        )


def _aligned_bytes(least: int) -> NDArray[np.uint8]:
    size = least + -least % DIRECT_ALIGNMENT
    room = np.empty(size + DIRECT_ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % DIRECT_ALIGNMENT :][:size]


class _OpenFile:
    """Owns its descriptor."""

    def __init__(self, descriptor: int, stamp: _Stamp, watch: Watch) -> None:
        weakref.finalize(self, os.close, descriptor)
        self.descriptor, self._stamp, self._watch = descriptor, stamp, watch
        self._writes, self._attribute_changes = watch.writes, watch.attribute_changes
        self._checksum: int | None = None
        self._sampled_at = (0, 0)

    def take_samples(self) -> None:
        self._checksum = self.checksum_of_samples()

    def change(self) -> str | None:
        """What has happened to the contents. A write sets the time before any byte, so none can slip past this."""
        (watch := self._watch).update()
        accounted_for = watch.attribute_changes  # by the time that is read next
        stamp = _Stamp.of(status := os.fstat(self.descriptor))
        if stamp.inode != self._stamp.inode:
            return "replaced"
        if stamp.size != self._stamp.size:
            return "cut short" if stamp.size < self._stamp.size else "overwritten"
        if stamp != self._stamp:
            watch.update(_EVENT_SECONDS if accounted_for == self._attribute_changes else 0)
            if watch.attribute_changes == self._attribute_changes:
                return "overwritten"
        if watch.writes != self._writes:
            return "overwritten"
        # A write through mmap or from another machine is no event, and `touch` may have covered its time.
        now = status.st_ctime_ns, watch.closes
        if now != self._sampled_at and self._checksum is not None and self._checksum != self.checksum_of_samples():
            return "overwritten"
        self._stamp, self._attribute_changes, self._sampled_at = stamp, accounted_for, now
        return None

    def checksum_of_samples(self) -> int:
        starts = (self._stamp.size * number // _SAMPLES for number in range(_SAMPLES))
        return zlib.crc32(b"".join(read_at(self.descriptor, start, _SAMPLE_BYTES) for start in starts))
