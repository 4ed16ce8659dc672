"""Results as text files that can be read while they grow."""

import csv
import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, TextIO

from multibox.cells import as_text
from multibox.outputs import StrPath, check_writable, set_aside, writing
from multibox.video.results import Result

CSV_COLUMNS = ("source", "frame", "timestamp", "received", "label", "score", "x1", "y1", "x2", "y2")


class RecordWriter(ABC):
    """Writes in place, flushing each result. An earlier file stays until there is a first one.

    live: a live source is among those written, so an earlier file is kept under another name.
    """

    def __init__(self, path: StrPath, live: bool = False) -> None:
        self.path, self._live = Path(path), live
        check_writable(self.path)
        self._file: TextIO | None = None

    def write(self, result: Result) -> None:
        with writing(self.path):
            if (first := self._file is None) and self._live:
                set_aside(self.path)
            self._file = self._file or self.path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
            self._add(self._file, result.to_record(), first)
            self._file.flush()

    def close(self) -> None:
        if self._file:
            with writing(self.path):
                self._file.close()

    def __enter__(self) -> "RecordWriter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _add(self, file: TextIO, record: dict[str, Any], first: bool) -> None: ...


class JsonLinesWriter(RecordWriter):
    """A line a frame."""

    def _add(self, file: TextIO, record: dict[str, Any], first: bool) -> None:
        file.write(json.dumps(record) + "\n")


class CsvWriter(RecordWriter):
    """A row a detection."""

    def _add(self, file: TextIO, record: dict[str, Any], first: bool) -> None:
        rows = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        if first:
            rows.writerow(CSV_COLUMNS)
        frame = as_text(record["source"]), record["frame"], record["timestamp"], record.get("received")
        rows.writerows((*frame, as_text(one["label"]), one["score"], *one["box"]) for one in record["detections"])
