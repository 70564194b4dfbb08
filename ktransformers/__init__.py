"""Serve large mixture-of-experts models on one workstation. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

from ktransformers.errors import KTransformersError

if TYPE_CHECKING:
    from ktransformers.llm import LLM

__all__ = ["LLM", "KTransformersError"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that `kt --help` and `kt doctor` need neither numpy nor the extension.
    if name == "LLM":
        from ktransformers.llm import LLM

        return LLM
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
