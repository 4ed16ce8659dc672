"""Reading a label file as text, JSON or XML."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from xml.etree import ElementTree

import defusedxml.ElementTree
import msgspec

from multibox.errors import DataError

Shape = TypeVar("Shape")


def read_text(path: Path) -> str:
    with _reading(path):
        return path.read_text(encoding="utf-8-sig")


def read_lines(path: Path) -> list[str]:
    """Stripped, and without the blank ones."""
    return list(filter(None, map(str.strip, read_text(path).splitlines())))


def read_start(path: Path, length: int = 4096) -> bytes:
    """Enough of a file to tell its format; nothing of one that cannot be read."""
    try:
        with path.open("rb") as file:
            return file.read(length).removeprefix(codecs.BOM_UTF8)
    except OSError:
        return b""


def read_json(path: Path, shape: type[Shape]) -> Shape:
    with _reading(path):
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        for word in (b"NaN", b"-Infinity", b"Infinity"):  # Python writes these, though JSON has no such numbers
            if word in content:
                content = re.sub(word + rb"(?=\s*[,\]}])", b"null", content)
        try:
            return msgspec.json.decode(content, type=shape)
        except (msgspec.DecodeError, RecursionError) as error:
            raise DataError(f"{path} is not readable as labels ({error}). Export it again, in UTF-8.") from error


def read_xml(path: Path) -> ElementTree.Element:
    """The root, with all tags in lower case and without namespaces."""
    with _reading(path):
        content = path.read_bytes().lstrip()
    try:
        # Entities need a <!DOCTYPE>. Without one the standard parser is safe, and several times faster.
        root: ElementTree.Element = (defusedxml.ElementTree if b"!" in content else ElementTree).fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path} is not readable XML ({error}). Repair or remove it.") from error
    if any(not tag.islower() or "}" in tag for tag in {element.tag for element in root.iter()}):
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
    return root


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
