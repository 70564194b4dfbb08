"""Imports the compiled extension, or says why it cannot."""

from pathlib import Path

from ktransformers.errors import MachineError

try:
    import ktransformers._core as core
except ImportError as error:
    _package = Path(__file__).parents[2]
    if (_package.parent / "pyproject.toml").exists():
        raise MachineError(
            f"Python imported ktransformers from the source folder {_package}, which has no compiled extension. "
            "Run from another folder, or install with `pip install -e .`."
        ) from error
    raise MachineError(f"The compiled extension does not load: {error}. Run `kt doctor` for the cure.") from error

__all__ = ["core"]
