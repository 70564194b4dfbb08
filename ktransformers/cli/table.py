"""Columns of plain text. Unlike rich's tables, they never wrap or cut a name that is to be copied."""

from collections.abc import Iterable, Sequence

from ktransformers.cli.chat.answer import printable


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A column with nothing in it is left out."""
    columns = [[one_line(cell) for cell in column] for column in zip(headings, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    for row in zip(*columns, strict=True):
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def one_line(text: str) -> str:
    return " ".join(printable(text).split())
