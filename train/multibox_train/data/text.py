"""Reading a label file's bytes or text, within a limit on its size."""

import codecs
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from multibox.errors import DataError

MAX_TEXT_BYTES = 2**28
MAX_WHOLE_SET_BYTES = 2**33  # of a JSON or CSV file: over three times Open Images' table


@contextmanager
def reading(path: Path, limit: int) -> Iterator[BinaryIO]:
    """Yield the open file, if it has at most `limit` bytes. A failure to read or decode it becomes a `DataError`."""
    if "\0" in str(path):  # a list of files may hold any text
        raise DataError(f"{str(path)!r} is not a file's name. Correct the list that holds it.")
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode):  # a pipe or a device may never end
            raise DataError(f"{path} is not an ordinary file. Save the labels in one.")
        if found.st_size > limit:
            raise DataError(f"{path} is over the limit of {limit:,} bytes for such a file. Keep only what you need.")
        with path.open("rb") as file:
            yield file
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except MemoryError as error:
        raise DataError(f"{path} does not fit in memory. Keep only what you need, or free some.") from error


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    with reading(path, limit) as file:
        return file.read().decode("utf-8-sig")


def read_lines(path: Path) -> list[str]:
    """Stripped, and without the blank ones."""
    return list(filter(None, map(str.strip, read_text(path).splitlines())))


def read_start(path: Path, length: int = 4096) -> bytes:
    """Enough of a file of any size to tell its format; nothing of one that cannot be read."""
    try:
        with reading(path, limit=2**63) as file:
            # A UTF-16 file must be recognised too, so that it is refused by name rather than passed over.
            return file.read(length).removeprefix(codecs.BOM_UTF8).lstrip(codecs.BOM_UTF16).replace(b"\0", b"")
    except DataError:
        return b""
