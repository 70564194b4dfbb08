"""Reads CSV, Parquet and data sets with `datasets`, and undoes what pandas and Arrow do to text."""

import copy
import csv
import glob
import json
import logging
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets

from ktransformers.errors import RequestError
from ktransformers.training.rows import Rows
from ktransformers.training.text_files import text_of

_log = logging.getLogger(__name__)
_SAVED = ("dataset_dict.json", "state.json")  # by save_to_disk()
_BUILDERS = ("arrow", "csv", "json", "parquet", "text")  # none of which runs code or unpickles
_QUOTE = 'Put each cell that has a separator or a quote in "quotes", and double the quotes in it.'


def read_table_file(path: Path) -> Rows[object]:
    # In the usual cache, a copy of the user's data would stay for good.
    with TemporaryDirectory() as cache:
        return _read_parquet(path, cache) if path.suffix.lower() == ".parquet" else _read_csv(path, cache)


def _read_parquet(path: Path, cache: str) -> Rows[object]:
    with _reading(str(path), "Check that it is a whole Parquet file."):
        pattern = glob.escape(str(path.resolve(strict=True)))
        table = datasets.Dataset.from_parquet(pattern, cache_dir=cache, keep_in_memory=True)
    return _rows_of(table, str(path))


def _read_csv(path: Path, cache: str) -> Rows[object]:
    if not (text := text_of(path).strip("\n")):
        return Rows(str(path), "row", [])
    separator = max(",;\t", key=text.partition("\n")[0].count)  # Excel's depends on the country
    with _reading(str(path), f"Begin it with the names of the columns. {_QUOTE}"):
        (plain := Path(cache, "data.csv")).write_text(f"{text}\n", "utf-8", newline="")
        # With the header as a row like the others, pandas neither renames columns nor takes one for an index.
        table = datasets.Dataset.from_csv(
            str(plain), cache_dir=cache, keep_in_memory=True, sep=separator, header=None, **_as_text()
        )
    header, *body = (list(row.values()) for row in table.to_list())
    if twice := next((name for name in header if name.strip() and header.count(name) > 1), None):
        raise RequestError(f"{path} has two columns called {twice!r:.40}. Rename one.", "data")
    return _filled(str(path), (dict(zip(header, cells, strict=True)) for cells in body), 2)


def _as_text() -> dict[str, object]:
    """By default, pandas reads 007 as 7 and NA as nothing, and its C parser drops stray quotes without a word."""
    converters = defaultdict[object, object](lambda: lambda cell: cell if isinstance(cell, str) else "")
    return {"converters": converters, "na_filter": False, "engine": "python"}


class DataSet:
    """A folder, or a repository on the Hub."""

    def __init__(self, name: str, path: str, revision: str | None = None, subset: str | None = None) -> None:
        self._name, self._builder, self._is_csv = name, None, False
        self._cure = "Give a file, a folder of data files, or a data set on the Hub as org/name[@revision][:subset]."
        if datasets.config.HF_HUB_OFFLINE and not Path(path).is_dir():
            self._cure = "Check its name, or unset HF_HUB_OFFLINE to download it."
        with _reading(name, self._cure):
            if any(Path(path, file).exists() for file in _SAVED):
                saved = datasets.load_from_disk(path)
                self._saved = saved if isinstance(saved, dict) else {"train": saved}
                self.splits = list(map(str, self._saved))
                return
            self._builder = builder = _builder_of(path, revision, subset)
        if (kind := builder.info.builder_name) not in _BUILDERS:
            raise RequestError(f"{name} holds {kind} data. Give a data set of JSON, CSV, Parquet or text.", "data")
        self.splits, self._is_csv = list(map(str, builder.config.data_files or builder.info.splits)), kind == "csv"
        if not (builder.config.data_files or datasets.config.HF_HUB_OFFLINE):
            _log.warning("The Hub did not give %s, so the latest copy in the cache is used.", name)

    def read(self, split: str | None) -> Rows[object]:
        split = split or (self.splits[0] if len(self.splits) == 1 else "train")
        # A builder also takes slices and sums, such as train[:1000]+extra.
        names = [part.partition("[")[0].strip() for part in split.split("+")] if self._builder else [split]
        if not set(names) <= set(self.splits):
            raise RequestError(f"{self._name} has no split {split!r}. Name one of {', '.join(self.splits)}.", "split")
        with _reading(self._name, self._cure, show_progress=sys.stderr.isatty()):
            if self._builder:
                self._builder.download_and_prepare()
            table = self._builder.as_dataset(split) if self._builder else self._saved[split]
        return _rows_of(table, f"{self._name} ({split})", self._is_csv)


def _builder_of(path: str, revision: str | None, subset: str | None) -> Any:
    """CSV has a cache of its own, since the usual one may hold it as pandas reads it by default."""
    load = partial(datasets.load_dataset_builder, path, subset, revision=revision)
    cache = str(Path(datasets.config.HF_DATASETS_CACHE, "csv_as_text"))
    with suppress(ConnectionError):  # offline, and perhaps in that other cache
        if (builder := load()).info.builder_name != "csv":
            return builder
    builder = load(cache_dir=cache)
    # Not as arguments, which would give the copy a name that is not found offline.
    builder.config = copy.copy(builder.config)
    vars(builder.config).update(_as_text())
    builder.info.features = None
    return builder


@contextmanager
def _reading(name: str, cure: str, show_progress: bool = False) -> Iterator[None]:
    # Both would contact hosts other than the Hub that the user has set.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)  # it logs each error that it raises
    (datasets.enable_progress_bars if show_progress else datasets.disable_progress_bars)()
    csv.field_size_limit(2**31 - 1)
    try:
        yield
    except Exception as error:  # the libraries share no narrower class
        cause = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else None
        reason = " ".join(str(cause or error).partition("Example of usage")[0].split())  # which is in Python
        raise RequestError(f"Cannot read {name}: {reason.rstrip('.')}. {cure}", "data") from None


def _rows_of(table: Any, source: str, is_csv: bool = False) -> Rows[object]:
    if is_csv and "__index_level_0__" in table.column_names:  # pandas takes the surplus cells for an index
        raise RequestError(f"{source}, row 2: This row has more cells than the header. {_QUOTE}", "data")
    # From Arrow itself, since `datasets` would decode images and sound.
    features, rows = table.features, table.with_format("arrow")[:].to_pylist()
    plain = ({column: _plain(value, features[column]) for column, value in row.items()} for row in rows)
    return _filled(source, plain, 1 + is_csv)


def _filled(source: str, rows: Iterable[dict[str, Any]], first: int) -> Rows[object]:
    """Without the blank rows. `first` is 2 under a header, as a spreadsheet counts."""
    return Rows(source, "row", [(n, row) for n, row in enumerate(rows, first) if not all(map(_is_blank, row.values()))])


def _is_blank(value: object) -> bool:
    return not value.strip() if isinstance(value, str) else value is None


def _plain(value: Any, feature: Any) -> Any:
    """The value as JSON would have it."""
    if value is None:
        return None
    if isinstance(feature, datasets.Json):
        return json.loads(value)
    if isinstance(feature, datasets.ClassLabel):
        return feature.int2str(value) if value >= 0 else None
    if isinstance(feature, dict):  # Arrow gives each object the keys of all the others, with nulls
        return {key: _plain(own, feature[key]) for key, own in value.items() if own is not None}
    if isinstance(value, list):
        return [_plain(own, getattr(feature, "feature", None)) for own in value]
    if isinstance(value, datetime) and value.time() == time.min:  # Arrow reads "2024-05-01" in JSON as a timestamp
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, Decimal) else value
