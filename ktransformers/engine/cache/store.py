"""The files of the prefix cache on disk: one for each entry, named by its key, within a limit on their size."""

import logging
import os
import queue
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kt_machine.files import make_private_folder
from ktransformers.errors import MachineError

_log = logging.getLogger(__name__)
_OUR_FILE = re.compile(r"[0-9a-f]{64}(\.\w+\.part)?")
_CANNOT_WRITE = "Cannot write to the prefix cache in %s: %s. Requests go on without it."
CHECKSUM_BYTES = 16
_MAX_PENDING_BYTES = 256 << 20
_CLOSING_SECONDS = 30.0
_FREE_BYTES = 1_000_000_000  # of the disk, which the cache leaves to others
_TRIMS = 16  # in the time that it takes to write the whole limit

Bytes = NDArray[np.uint8]


class DiskStore:
    """A file begins with a checksum of its name and its data, so no torn or renamed file is ever used.

    A thread of its own does the writing. Several processes may share the folder.
    """

    def __init__(self, parent: Path, limit: int) -> None:
        self.folder, self.limit = parent / "prefixes", limit
        try:
            make_private_folder(self.folder)
        except OSError as error:
            raise MachineError(
                f"Cannot keep the prefix cache in {self.folder}: {error.strerror}. Give --cache-dir another folder."
            ) from None
        self._pending: dict[str, Bytes] = {}
        self._put_bytes = self._done_bytes = 0  # each has only one thread that adds to it
        self._room, self._warnings = 0, set[str]()
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._jobs.put(partial(self._trim, 0))
        self._thread = threading.Thread(target=self._work, name="kt-cache", daemon=True)
        self._thread.start()

    def __contains__(self, name: str) -> bool:
        return name in self._pending or os.path.exists(self.folder / name)  # noqa: PTH110  (it never raises)

    @property
    def lags(self) -> bool:
        """Whether so much is waiting to be written that new entries should be skipped."""
        return self._put_bytes - self._done_bytes >= _MAX_PENDING_BYTES

    def put(self, name: str, data: Bytes) -> None:
        if name not in self._pending:
            self._pending[name] = data
            self._put_bytes += len(data)
            self._jobs.put(partial(self._write, name, data))

    def get(self, name: str, size: int) -> Bytes | None:
        """None if the entry is gone or damaged. Any thread may call this."""
        if (pending := self._pending.get(name)) is not None:
            return pending
        with suppress(OSError):
            with (self.folder / name).open("rb") as file:
                checksum, data = file.read(CHECKSUM_BYTES), np.empty(size, np.uint8)
                if file.readinto(data.data) == size and checksum == _checksum(name, data):
                    return data
            self._warn_once("The prefix cache in %s has damaged entries, which are computed again.")
            (self.folder / name).unlink()
        return None

    def touch(self, names: Sequence[str]) -> None:
        """They become the most recently used. Of these, the last goes first."""
        self._jobs.put(partial(self._touch, names))

    def close(self) -> None:
        """Waits for what is still to be written."""
        self._jobs.put(None)
        self._thread.join(_CLOSING_SECONDS)

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                job()
            except OSError as error:
                self._room = 0  # so that the next write looks at the folder anew
                self._warn_once(_CANNOT_WRITE, error.strerror)

    def _write(self, name: str, data: Bytes) -> None:
        try:
            if (size := CHECKSUM_BYTES + len(data)) > self._room:
                self._trim(size)
            if size <= self._room:
                self._room -= size
                self._replace(name, data)
        finally:
            del self._pending[name]
            self._done_bytes += len(data)

    def _replace(self, name: str, data: Bytes) -> None:
        descriptor, partly = tempfile.mkstemp(".part", f"{name}.", self.folder)  # which only its owner can read
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.writelines((_checksum(name, data), data.data))
            Path(partly).replace(self.folder / name)
        finally:
            Path(partly).unlink(missing_ok=True)

    def _touch(self, names: Sequence[str]) -> None:
        now = time.time_ns()
        for index, name in enumerate(names):
            with suppress(FileNotFoundError):
                os.utime(self.folder / name, ns=(now, now - 1000 * index))

    def _trim(self, wanted: int) -> None:
        """Deletes the least recently used files, to make room for a share of the limit. Other writers show here."""
        make_private_folder(self.folder)  # which a user may have deleted
        files = []
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                if _OUR_FILE.fullmatch(entry.name):
                    files.append(((status := entry.stat()).st_mtime_ns, status.st_size, entry.name))
        used = sum(size for _, size, _ in files)
        limit = min(self.limit, used + shutil.disk_usage(self.folder).free - _FREE_BYTES)
        if wanted > limit:
            self._warn_once(
                _CANNOT_WRITE, "it has no room" if limit < self.limit else "one entry is larger than --cache-size"
            )
        self._room = max(wanted, limit // _TRIMS) if 0 < wanted <= limit else 0
        for _, size, name in sorted(files):
            if used + self._room <= limit:
                break
            (self.folder / name).unlink(missing_ok=True)
            used -= size

    def _warn_once(self, message: str, *more: object) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            _log.warning(message, self.folder, *more)


def _checksum(name: str, data: Bytes) -> bytes:
    import xxhash  # which the GPU benchmark, on an offline machine, must do without

    digest = xxhash.xxh3_128(name.encode())
    digest.update(data.data)
    return digest.digest()
