"""A reader thread: opens a source, fills its inbox and, where the source is live, opens it again when it is lost."""

import logging
import os
import re
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from multibox.devices import Gpu
from multibox.errors import ImageError, MultiboxError, SourceError
from multibox.frames import HostFrame, as_frame
from multibox.video.inbox import Captured, Inbox
from multibox.video.pictures import ArrayPicture, FilePicture
from multibox.video.redaction import redacted
from multibox.video.sources import URL, VIDEO_SUFFIXES
from multibox.video.timing import DEFAULT_FPS

log = logging.getLogger("multibox")

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.25, 2.0
PASSWORD_RETRY_SECONDS = 60.0  # cameras lock an account that keeps failing
Frames = Generator[Captured, None, None]


class RefusedLoginError(SourceError):
    """The server does not accept the user and password."""


class Reading(NamedTuple):
    """What all of a stream's readers share. alone: there is one source. gpu: where to decode, if not on the CPU."""

    alone: bool
    bgr: bool
    decoder_threads: int
    gpu: Gpu | None
    fail: Callable[[Inbox, Exception], None]


def read(inbox: Inbox, reading: Reading) -> None:
    try:
        retry = FIRST_RETRY_SECONDS
        while not inbox.stop.is_set():
            error = _read_once(inbox, reading)
            if inbox.stop.is_set():
                return
            reconnects = inbox.live and inbox.feed.kind in ("url", "webcam")
            if not reconnects or (reading.alone and not inbox.frames_seen):
                if error:
                    reading.fail(inbox, error)
                return
            if inbox.state == "running":
                retry = FIRST_RETRY_SECONDS
            problem = str(error or f"{inbox.feed.name} stopped sending.")
            if problem != inbox.error:
                log.warning("%s Reconnecting.", problem)
            inbox.lose_connection(problem)
            inbox.stop.wait(PASSWORD_RETRY_SECONDS if isinstance(error, RefusedLoginError) else retry)
            retry = min(2 * retry, LONGEST_RETRY_SECONDS)
    finally:
        inbox.end()


def _read_once(inbox: Inbox, reading: Reading) -> Exception | None:
    """Until the source ends, fails or is stopped."""
    try:
        with closing(_open(inbox, reading)) as frames:
            for captured in frames:
                if inbox.state == "reconnecting":
                    log.warning("%s is sending%s.", inbox.feed.name, " again" * bool(inbox.frames_seen))
                    inbox.reconnects += bool(inbox.frames_seen)
                    inbox.error = None
                inbox.put(captured)
                if inbox.stop.is_set():
                    break
    except ImageError as error:
        return SourceError(f"Cannot use frame {inbox.frames_seen} of {inbox.feed.name}. {error}")
    except MultiboxError as error:
        return type(error)(str(error))  # without its cause, which holds the whole URL
    except (Exception, SystemExit) as error:  # the caller's own iterable may raise anything
        said = re.sub(r"\S+://\S+", lambda url: redacted(url[0]), str(error))
        failure = SourceError(f"{inbox.feed.name} raised {type(error).__name__}: {said}")
        failure.__cause__ = error if inbox.feed.kind == "frames" else None
        return failure
    return None


def _open(inbox: Inbox, reading: Reading) -> Frames:
    if inbox.feed.kind == "images":
        return _images(inbox)
    if inbox.feed.kind == "frames":
        return _frames(inbox, reading.bgr)
    if inbox.feed.kind == "webcam":
        return _webcam(inbox)
    from multibox.video.decoding import decode

    return decode(inbox, reading.decoder_threads, reading.gpu)


def _images(inbox: Inbox) -> Frames:
    inbox.total = len(inbox.feed.paths)
    for path in inbox.feed.paths:
        yield Captured(FilePicture(path), path=path)
        if inbox.live:
            inbox.stop.wait(1 / DEFAULT_FPS)


def _frames(inbox: Inbox, bgr: bool) -> Frames:
    for item in inbox.feed.target:
        if isinstance(item, str | os.PathLike):
            if URL.match(text := os.fspath(item)) or Path(item).suffix.lower() in VIDEO_SUFFIXES:
                raise ImageError(f"{redacted(text)} is a source, not a frame. Pass several sources as a list.")
            yield Captured(FilePicture(Path(item)), path=Path(item))
            continue
        frame = as_frame(item, bgr)
        if isinstance(frame, HostFrame) and frame.pixels is item:  # we read ahead, and its owner may refill it
            frame = HostFrame(item.copy(), bgr)
        yield Captured(ArrayPicture(frame))


def _webcam(inbox: Inbox) -> Frames:
    """Through OpenCV, which numbers cameras on every system as users know them."""
    feed = inbox.feed
    camera = cv2.VideoCapture(feed.target)
    try:
        if not camera.isOpened():
            raise SourceError(f"Cannot open {feed.name}. Check that it is plugged in, free, and yours to use.")
        for key, value in feed.source.options.items():
            if not _set_option(camera, key, value):
                log.warning("%s does not take %s=%s. Options are such as frame_width and fps.", feed.name, key, value)
        while (frame := camera.read())[0]:
            yield Captured(ArrayPicture(HostFrame(np.asarray(frame[1]), bgr=True)))
        raise SourceError(f"{feed.name} gives no frames. Check that it is plugged in and free.")
    finally:
        camera.release()


def _set_option(camera: cv2.VideoCapture, key: str, value: Any) -> bool:
    try:
        setting = getattr(cv2, f"CAP_PROP_{key.upper()}")
        number = cv2.VideoWriter.fourcc(*value) if setting == cv2.CAP_PROP_FOURCC else float(value)
    except (AttributeError, TypeError, ValueError, cv2.error):
        return False
    return camera.set(setting, number)
