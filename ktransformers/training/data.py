"""Opens what --data names, and reads checked records from it."""

import os
import re
from pathlib import Path

from kt_machine.machine import Machine
from ktransformers.errors import RequestError
from ktransformers.training.columns import Columns, check_columns, mapped
from ktransformers.training.formats import EXAMPLE, Record, is_masked, record_of
from ktransformers.training.libraries import check_libraries
from ktransformers.training.rows import Rows
from ktransformers.training.text_files import read_text_file

_TABLES = (".csv", ".tsv", ".parquet")
_FILES = (*_TABLES, ".json", ".jsonl", ".ndjson", ".txt")
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([^:]+))?(?::(.+))?")


class Source:
    """A file, or a data set with splits: a folder, or org/name[@revision][:subset] on the Hub."""

    def __init__(self, name: str) -> None:
        self._path = path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises for an unknown user)
        self._is_table, self._data_set = path.suffix.lower() in _TABLES, None
        may_be_id = not os.path.lexists(path) and path.suffix.lower() not in _FILES
        hub_id = _HUB_ID.fullmatch(name) if may_be_id else None
        if hub_id or os.path.isdir(path):  # noqa: PTH112 (and for a folder that may not be read)
            check_libraries(Machine(), tables=True)
            from ktransformers.training.tables import DataSet

            self._data_set = DataSet(name, *hub_id.groups()) if hub_id else DataSet(name, str(path.resolve()))

    @property
    def splits(self) -> list[str]:
        return self._data_set.splits if self._data_set else []

    def read(self, split: str | None, columns: Columns) -> Rows[Record]:
        rows, is_table = self._rows(split), self._is_table or bool(self._data_set)
        if present := dict.fromkeys(key for row in rows.values() if isinstance(row, dict) for key in row):
            check_columns(columns, present, rows.source)

        def convert(row: object) -> Record:
            if isinstance(row, RequestError):
                raise row
            return record_of(mapped(row, columns, is_table) if isinstance(row, dict) else row)

        if not (records := rows.converted(convert)).numbered:
            such_as = "" if is_table else f", such as {EXAMPLE}"
            raise RequestError(f"{rows.source} has no examples. Give it a {rows.unit} for each{such_as}.", "data")
        if all(map(is_masked, records.values())):
            fault = f"Every answer in {rows.source} is masked, so there is nothing to learn."
            raise RequestError(f"{fault} Unmask some.", "data")
        return records

    def _rows(self, split: str | None) -> Rows[object]:
        if self._data_set:
            return self._data_set.read(split)
        if split:
            cure = "Leave out --split and --eval-split, or give a folder or a data set on the Hub."
            raise RequestError(f"{self._path} is one file, so it has no split {split!r}. {cure}", "split")
        if not self._is_table:
            return read_text_file(self._path)
        check_libraries(Machine(), tables=True)
        from ktransformers.training.tables import read_table_file

        return read_table_file(self._path)
