"""Ends the preparation of a request or the loading of a model on its thread, once nobody waits for it."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)


class CancelledError(Exception):
    pass


def check() -> None:
    if is_cancelled.get()():
        raise CancelledError


def checking(items: Iterable[T]) -> Iterator[T]:
    for item in items:
        check()
        yield item
