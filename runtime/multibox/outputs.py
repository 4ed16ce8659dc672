"""Writing files so that a reader sees the old one or the new one, never a part."""

import hashlib
import logging
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from itertools import count
from pathlib import Path

from multibox.errors import OutputError

log = logging.getLogger("multibox")

StrPath = str | os.PathLike[str]
Renames = list[tuple[Path, Path]]  # each draft, and the path that it becomes
STARTED = time.time()

_group: ContextVar[Renames | None] = ContextVar("group", default=None)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path that becomes `path` if the block succeeds, and is removed if not.

    The draft of a killed process goes when a later one writes `path`.
    """
    mark = "." + hashlib.sha256(os.fsencode(path.name)).hexdigest()[:8]
    with _renaming() as renames, writing(path):
        for abandoned in _idle_drafts(path.absolute().parent):
            if abandoned.name.startswith(mark):
                _discard(abandoned)
        renames.append((draft := path.parent / f"{mark}{secrets.token_hex(4)}.part{path.suffix}", path))
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())


@contextmanager
def together() -> Iterator[None]:
    """No file written in this block replaces an earlier one until all are whole. They then do, in the order written."""
    with _renaming() as renames:
        token = _group.set(renames)
        try:
            yield
        finally:
            _group.reset(token)


@contextmanager
def _renaming() -> Iterator[Renames]:
    if (outer := _group.get()) is not None:
        yield outer
        return
    renames: Renames = []
    try:
        yield renames
        for draft, path in renames:
            with writing(path):
                draft.replace(path)
    finally:
        for draft, _ in renames:
            _discard(draft)


@lru_cache
def _idle_drafts(folder: Path) -> list[Path]:
    """Those untouched since this process began. A folder is listed once, as it may get a picture for every frame."""
    idle = []
    for draft in folder.glob(f".{'[0-9a-f]' * 16}.part*"):
        with suppress(OSError):  # its writer has just finished
            idle += [draft] * (draft.stat().st_mtime < STARTED)
    return idle


def _discard(draft: Path) -> None:
    with suppress(OSError):
        draft.unlink()


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Make the folder, and yield `path` itself. A failure of the system's becomes an `OutputError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror}. Check the path and the free space.") from error


def set_aside(path: Path) -> None:
    """Keep a file that could not be made again, under its name and the time of its last change."""
    if path.is_file() and not path.is_symlink() and path.stat().st_size:  # /dev/stdout is such a link
        stem = f"{path.stem}-{time.strftime('%Y%m%d-%H%M%S', time.localtime(path.stat().st_mtime))}"
        names = (path.with_stem(stem if number == 1 else f"{stem}-{number}") for number in count(1))
        kept = path.rename(next(name for name in names if not os.path.lexists(name)))
        log.warning("The earlier %s is now %s.", path, kept)


def file_identity(path: StrPath) -> tuple[int, int] | str:
    """The same for one file under any link or letter case. For a file yet to be made, it is the real path."""
    try:
        found = Path(path).stat()
    except OSError:
        return os.path.realpath(path)
    return found.st_dev, found.st_ino


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def check_writable(path: Path, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse, before long work, a path that could not take its result, or is among `inputs`. Nothing is created."""
    if os.path.exists(path) and file_identity(path) in map(file_identity, inputs):  # noqa: PTH110 (never raises)
        raise OutputError(f"Writing {path} would replace an input. Choose another output.")
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK) or os.path.isdir(path):  # noqa: PTH112 (never raises)
        raise OutputError(f"Cannot write {path}: it must be a file in a folder that you can write to.")
