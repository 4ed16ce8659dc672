"""Parsing JSON, XML and YAML, so that a small file never takes much memory or time."""

import codecs
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree
from xml.parsers import expat

import msgspec
import numpy as np
import yaml

from multibox.errors import DataError
from multibox_train.data.text import MAX_WHOLE_SET_BYTES, read_text, reading

Shape = TypeVar("Shape")

MAX_DEPTH = 100
MAX_XML_BYTES = 2**30
MAX_YAML_BYTES = 2**20
TOO_DEEP = f"it is nested over the limit of {MAX_DEPTH} levels"
CHUNK_BYTES = 2**18
NO_JSON_MARKS = bytes(set(range(256)) - set(b'"[]{}'))
STRING_OR_NO_NUMBER = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*"?)|NaN|-?Infinity')


def read_json(path: Path, shape: type[Shape]) -> Shape:
    with reading(path, MAX_WHOLE_SET_BYTES) as file:
        content = file.read().removeprefix(codecs.BOM_UTF8)
        if _is_too_deep(content):
            raise DataError(f"{path} is not readable as labels ({TOO_DEEP}). Export it again.")
        if b"NaN" in content or b"Infinity" in content:  # Python writes these, though JSON has no such numbers
            content = STRING_OR_NO_NUMBER.sub(lambda found: found[1] or b"null", content)
        try:
            return msgspec.json.decode(content, type=shape)
        except msgspec.DecodeError as error:
            raise DataError(f"{path} is not readable as labels ({error}). Export it again, in UTF-8.") from error


def _is_too_deep(json: bytes) -> bool:
    """By its brackets outside strings. The decoder's only limit is Python's stack, which later code needs too."""
    if b"\\" in json:
        json = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    depth, in_string = 0, False
    for start in range(0, len(json), CHUNK_BYTES):
        marks = np.frombuffer(json[start : start + CHUNK_BYTES].translate(None, NO_JSON_MARKS), np.uint8)
        quotes = marks == ord('"')
        brackets = marks[~quotes & (np.logical_xor.accumulate(quotes) == in_string)]
        depths = depth + np.cumsum(np.where((brackets == ord("[")) | (brackets == ord("{")), 1, -1))
        if depths.max(initial=0) > MAX_DEPTH:
            return True
        depth, in_string = depths[-1] if len(depths) else depth, in_string != np.count_nonzero(quotes) % 2
    return False


def read_xml(path: Path) -> ElementTree.Element:
    """The root, with all tags in lower case and without namespaces."""
    with reading(path, MAX_XML_BYTES) as file:
        content = file.read().lstrip()
        try:
            if b"!" in content:  # as <!DOCTYPE> has, in each encoding that the parser takes
                _refuse_declarations(content)
            return _parse_xml(content)
        except (ElementTree.ParseError, expat.ExpatError, ValueError, LookupError) as error:
            raise DataError(f"{path} is not readable XML ({error}). Repair or remove it.") from error


class _RootReachedError(Exception):
    pass


def _refuse_declarations(content: bytes) -> None:
    """Entities, and also attributes' defaults, which defusedxml allows, can each multiply a file's size."""

    def on_doctype(name: str, system: str | None, public: str | None, has_declarations: bool) -> None:
        if has_declarations:
            raise ValueError("its <!DOCTYPE> declares entities or defaults, which are never expanded")

    def on_root(name: str, attributes: object) -> None:
        raise _RootReachedError

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler, parser.StartElementHandler = on_doctype, on_root
    with suppress(_RootReachedError):
        parser.Parse(content, True)


def _parse_xml(content: bytes) -> ElementTree.Element:
    builder = ElementTree.TreeBuilder()
    document = builder.start("document", {})  # through which the tree shows while it grows
    parser, start = ElementTree.XMLParser(target=builder), 0
    while start < len(content):
        end = 2 * start + CHUNK_BYTES  # growing, as the parser reads an unfinished value again with each chunk
        parser.feed(content[start:end])
        start, newest, depth = end, document, 0
        while len(newest):
            if (depth := depth + 1) > MAX_DEPTH:
                raise ValueError(TOO_DEEP)
            newest = newest[-1]
    parser.close()
    level = list(document)
    for _ in range(MAX_DEPTH):
        below: list[ElementTree.Element] = []
        for element in level:
            if not (tag := element.tag).islower() or "}" in tag:
                element.tag = tag.rpartition("}")[2].lower()
            if len(element):
                below += element[:]
        if not (level := below):
            return document[0]
    raise ValueError(TOO_DEEP)


def read_yaml(path: Path) -> object:
    """Only strings, lists and dicts. YAML's own typing would turn the classes `no` and `007` into values."""
    text = read_text(path, MAX_YAML_BYTES)
    try:
        return yaml.load(text, _BoundedLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two from escapes such as \UFFFFFFFF
        raise DataError(f"{path} is not readable YAML ({' '.join(str(error).split())}). Repair it.") from error


class _BoundedLoader(yaml.BaseLoader):
    """An alias counts towards the file's size as all that it stands for."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._size = 0
        self._size_of: dict[yaml.Node | None, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        if self._depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        before = self._size
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._size += self._size_of.get(node, 1 + len(node.value) if isinstance(node, yaml.ScalarNode) else 1)
        self._size_of.setdefault(node, self._size - before)
        if self._size > MAX_YAML_BYTES:
            raise ValueError(f"with its aliases written out, it is over the limit of {MAX_YAML_BYTES:,} bytes")
        return node
