"""The object that turns a stream's results into an annotated video."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, Queue
from typing import TYPE_CHECKING, Any

from multibox.arrays import Pixels
from multibox.drawing import draw_onto
from multibox.errors import OutputError
from multibox.extras import require
from multibox.frames import as_host_frame
from multibox.interruption import deferring_stop, unwinding_on_sigterm
from multibox.outputs import StrPath, check_writable, file_identity
from multibox.video.pictures import ArrayPicture
from multibox.video.results import Result

if TYPE_CHECKING:
    from multibox.video.encoding import Shot

WRITTEN_SUFFIXES = (".mp4", ".mov", ".mkv")
WAITING_FRAMES = 4


def annotated(result: Result) -> Pixels:
    """A new picture of the source's frame, with its boxes drawn."""
    picture = result.picture.to_bgr()  # not the caller's, which may have been drawn on
    draw_onto(picture, result.detections)
    return picture


class VideoWriter:
    """Writes one source's results as H.264, with the source's timing. Close it, or use `with`, to finish the file.

    A recording replaces `path` on closing, however the block ends. A live source is written in place, playable at
    any moment, and loses frames if the encoder is too slow; an earlier file is renamed. While a writer is open in the
    main thread, a SIGTERM that nothing else handles raises SystemExit(143).
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        if self.path.suffix.lower() not in WRITTEN_SUFFIXES:
            raise OutputError(f"Cannot write {self.path}: end its name in one of {', '.join(WRITTEN_SUFFIXES)}.")
        check_writable(self.path)
        require("av", "video")
        self._source: str | None = None
        self._worker = _Worker(self.path)
        closing = ExitStack()
        closing.enter_context(unwinding_on_sigterm())
        closing.callback(self._worker.finish)
        self._close = weakref.finalize(self, closing.close)  # so a writer that is forgotten still finishes its file

    def write(self, result: Result, picture: Any = None) -> None:
        """Add the source's frame with its boxes drawn or, in its place, a BGR `picture`, which stays the caller's."""
        if not self._close.alive:
            raise OutputError(f"The writer of {self.path} is closed. Make a new one.")
        self._worker.check()
        source = "still images" if result.path and result.source == str(result.path) else result.source
        if source != self._source:
            self._admit(source, (result.source, *result.inputs))
        if result.path:
            self._admit(source, [result.path])
        own = None if picture is None else ArrayPicture(as_host_frame(picture)).to_bgr()
        self._worker.put(result, own)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _admit(self, source: str, inputs: Iterable[StrPath]) -> None:
        if self.path.exists() and file_identity(self.path) in map(file_identity, inputs):
            self._worker.abandoned = True
            raise OutputError(f"Writing {self.path} would replace an input. Choose another name.")
        if self._source not in (None, source):
            raise OutputError(f"{self.path} holds {self._source}, so not {source}. Use a writer for each source.")
        self._source = source


class _AbandonedError(Exception):
    """Unwinds the encoder, so that its draft replaces nothing."""


class _Worker:
    """Draws, converts and encodes on a thread of its own."""

    def __init__(self, path: Path) -> None:
        self.abandoned = False
        self._path = path
        self._queue: Queue[tuple[Result, Pixels | None] | None] = Queue(WAITING_FRAMES)
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None
        self._reported = False

    def put(self, result: Result, picture: Pixels | None) -> None:
        live = result.received is not None
        if self._thread is None:
            with deferring_stop():
                self._thread = threading.Thread(target=self._run, args=(live,), name="multibox-write", daemon=True)
                self._thread.start()
        if live and self._queue.full():
            with suppress(Empty):
                self._queue.get_nowait()
        self._queue.put((result, picture))

    def check(self) -> None:
        if self._error:
            self._reported = True
            raise self._error

    def finish(self) -> None:
        if self._thread:
            with deferring_stop():
                self._queue.put(None)
                self._thread.join()
        if not self._reported:
            self.check()

    def _run(self, live: bool) -> None:
        waiting = iter(self._queue.get, None)
        try:
            from multibox.video.encoding import encode

            encode(self._path, self._shots(waiting), live)
        except _AbandonedError:
            pass
        except Exception as error:
            self._error = error
        for _ in waiting:  # after a failure, nobody may be left waiting for room
            pass

    def _shots(self, waiting: Iterator[tuple[Result, Pixels | None]]) -> "Iterator[Shot]":
        from multibox.video.encoding import Shot

        try:
            for result, picture in waiting:
                yield Shot(annotated(result) if picture is None else picture, result.timestamp, result.pixel_aspect)
        except Exception as error:  # the frames before it are kept
            self._error = error
        if self.abandoned:
            raise _AbandonedError
