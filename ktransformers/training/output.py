"""A run's folder: its checkpoint while it trains, and then its adapter. No file there is ever half written."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from ktransformers.checkpoint.lora.adapter import CONFIG_FILE, FINGERPRINT_FILE, WEIGHTS_FILE, Adapter, read_adapter
from ktransformers.errors import MachineError, RequestError

if TYPE_CHECKING:
    from torch import Tensor

CHECKPOINT_FILE = "training.checkpoint"  # safetensors, under a name that no loader of models takes for its own
_FORMAT = 2  # format 1 has no digest of the model's linear layers
_START_OVER = "give another --output, or add --overwrite to start afresh"


class Output:
    def __init__(self, folder: Path, overwrite: bool) -> None:
        self.folder, self._overwrite = folder, overwrite
        self._checkpoint, self._staging = folder / CHECKPOINT_FILE, folder / ".unfinished"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        lock = FileLock(self.folder / ".lock", timeout=0)
        with self._writing():
            if (self.folder / "config.json").exists():
                raise RequestError(f"{self.folder} holds a model. Give the adapter a folder of its own.", "output")
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise RequestError(
                    f"Another run is writing to {self.folder}. Give another --output.", "output"
                ) from None
        try:
            has_adapter = any(
                (self.folder / name).exists() for name in (CONFIG_FILE, WEIGHTS_FILE, "adapter_model.bin")
            )
            if has_adapter and not (self._overwrite or self._is_replacing()):
                raise RequestError(
                    f"{self.folder} already holds an adapter. Give another --output, or add --overwrite.", "output"
                )
            yield
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)
            lock.release()

    def steps_done(self, run: Mapping[str, object]) -> int:
        """The steps in the checkpoint, which must be from the same run. `run` is from identity_of()."""
        if not self._checkpoint.exists():
            return 0
        header, cure = self._header(), "Repeat that run's command"
        if header is None:
            fault = "is damaged"
        elif header.get("format") not in (1, _FORMAT):
            fault, cure = "is from a newer release", "Upgrade ktransformers"
        elif flag := next((key for key, value in run.items() if header["run"].get(key, value) != value), None):
            earlier = header["run"][flag]
            fault = (
                f"is from a run with {f'{flag} {earlier}' if isinstance(earlier, int | float) else f'another {flag}'}"
            )
            if flag == "--data":
                fault += " or --eval-size"
            if flag == "--data" and header["format"] == 1:
                fault += ", or from an earlier release that misread this data, as by learning its masked answers"
        else:
            return int(header["steps"])
        if self._overwrite:
            return 0
        raise RequestError(f"{self._checkpoint} {fault}. {cure}, {_START_OVER}.", "output")

    def load_checkpoint(self) -> "dict[str, Tensor]":
        from safetensors.torch import load_file

        return load_file(self._checkpoint)

    def save_checkpoint(self, state: "dict[str, Tensor]", run: Mapping[str, object], steps: int) -> None:
        from safetensors.torch import save_file

        header = {"format": _FORMAT, "run": run, "steps": steps, "replaces": self._overwrite or self._is_replacing()}
        with self._writing():
            self._staging.mkdir(exist_ok=True)
            save_file(state, self._staging / CHECKPOINT_FILE, {"ktransformers": json.dumps(header)})
            self._publish(CHECKPOINT_FILE)

    def save_adapter(self, model: Any, adapter_fingerprint: Callable[[Adapter], object]) -> None:
        """The config is removed first and written last, so a kill in between leaves no mixture of two adapters."""
        with self._writing():
            model.save_pretrained(self._staging, save_embedding_layers=False)
            (self._staging / FINGERPRINT_FILE).unlink(missing_ok=True)  # a killed run's
            fingerprint = adapter_fingerprint(read_adapter(self.folder.name, self._staging))
            (self._staging / FINGERPRINT_FILE).write_text(json.dumps(fingerprint))
            (self.folder / CONFIG_FILE).unlink(missing_ok=True)
            for name in (WEIGHTS_FILE, FINGERPRINT_FILE, CONFIG_FILE):
                self._publish(name)
            self._checkpoint.unlink(missing_ok=True)

    def _is_replacing(self) -> bool:
        """Whether an unfinished run was told to replace the adapter, or was killed as it wrote its own."""
        header = self._header() or {}
        return bool(header) and (header.get("replaces") or header.get("steps") == header.get("run", {}).get("--steps"))

    def _header(self) -> dict[str, Any] | None:
        try:
            with safe_open(self._checkpoint, "numpy") as file:
                return dict(json.loads(file.metadata()["ktransformers"]))
        except (OSError, SafetensorError, KeyError, TypeError, ValueError):
            return None

    def _publish(self, name: str) -> None:
        with (self._staging / name).open("rb+") as file:
            os.fsync(file.fileno())
        (usual := self._staging / "usual").touch()
        shutil.copymode(usual, self._staging / name)  # safetensors lets only the owner read
        (self._staging / name).replace(self.folder / name)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SafetensorError) as error:
            raise MachineError(
                f"Cannot write to {self.folder}: {getattr(error, 'strerror', None) or error}. "
                "Mend that, and the same command goes on from the last checkpoint."
            ) from error
