"""Opening a video file or a URL with PyAV, and saying in the user's terms why that failed."""

import errno
import re
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from tempfile import TemporaryFile
from typing import IO, Any, TypeAlias
from urllib.parse import quote

import av
import av.container.core
from av.container import InputContainer
from av.video.stream import VideoStream

from multibox.devices import Gpu
from multibox.errors import DeviceError, SourceError
from multibox.video.reading import RefusedLoginError
from multibox.video.sources import Feed

Packet: TypeAlias = "av.Packet[Any]"

OPEN_SECONDS = 10.0
SILENT_SECONDS = 5.0  # after which a live source counts as lost
DOWNLOAD_SILENT_SECONDS = 30.0
PLAYLIST_SUFFIXES = (".m3u8", ".mpd")  # live, but silent for as long as a segment lasts
TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg would draw a text file as a terminal shows it
# Tags need not be UTF-8. PyAV 19 takes any, and no longer has the argument.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
# user:pass/word@host. FFmpeg would look up a host named "user", but "pass" is no port, so it can only be a password.
UNESCAPED_PASSWORD = re.compile(r"^(\w+://[^:/?#@\[]*:)(?!\d+[/?#])([^@/?#]*[/?#][^@]*(?:@[^@/?#]*)*)(?=@)")
REASONS: dict[type[Exception], str] = {
    av.error.ConnectionRefusedError: "it refused the connection. Check the address and the port, and that it is on",
    av.error.ExitError: "it does not answer. Check the address and the network",
    av.error.HTTPNotFoundError: "the server has nothing at that path. Check the path",
    av.error.InvalidDataError: "it is not a video or an image, or it was cut off before its index. Use a whole file",
    av.error.EOFError: "it is empty, or ends before its first frame",
}


class _StoppableClock(threading.local):
    """PyAV interrupts FFmpeg's waits only at a timeout. So once a thread is told to stop, its time flies."""

    stop: threading.Event | None = None
    _leap = 0.0

    def monotonic(self) -> float:
        if self.stop and self.stop.is_set():
            self._leap += 3600
        return time.monotonic() + self._leap


_clock = av.container.core.time = _StoppableClock()  # type: ignore[attr-defined]


def interrupt_on(stop: threading.Event) -> None:
    """From now on, this thread's waits for the network end when `stop` is set."""
    _clock.stop = stop


@contextmanager
def open_video(feed: Feed, gpu: Gpu | None) -> Iterator[tuple[InputContainer, VideoStream]]:
    with _open(_address(feed), feed, gpu) as container:
        video = _video_stream(container, feed)
        # Where an MP4's index comes last and the server cannot go back, opening it found no frame to look at.
        if video.format or not feed.is_http or not container.format.name.startswith("mov"):
            yield container, video
            return
    with TemporaryFile() as copy:
        _download(feed, copy)
        with _open(copy, feed, gpu) as container:
            yield container, _video_stream(container, feed)


def _open(what: str | IO[bytes], feed: Feed, gpu: Gpu | None, kind: str | None = None) -> InputContainer:
    hardware = None
    context: AbstractContextManager[None] = nullcontext()
    if gpu:
        from multibox.video.nvdec import accelerator

        hardware, context = accelerator(gpu)
    options, timeout = _options(feed), _timeouts(feed)
    try:
        with context:
            container: InputContainer = av.open(
                what, "r", kind, container_options=options, timeout=timeout, hwaccel=hardware, **ANY_TAGS
            )
            return container
    except av.FFmpegError as error:
        if gpu and error.filename is None:  # only the container's own errors name it
            raise DeviceError(f"Cannot decode {feed.name} on {gpu}: {error.strerror}. Decode on the CPU.") from error
        raise explained(error, feed) from error
    except RuntimeError as error:  # the GPU has no decoder for it
        raise DeviceError(f"Cannot decode {feed.name} on {gpu}: {error}. Decode on the CPU.") from error


def _download(feed: Feed, copy: IO[bytes]) -> None:
    """Through FFmpeg, for the same options, errors and interruptions."""
    with _open(_address(feed), feed, None, "data") as raw:
        try:
            for packet in raw.demux():
                copy.write(bytes(packet))
        except av.FFmpegError as error:
            if (raw.size or 0) > 0:  # a server that states no length ends by hanging up
                raise explained(error, feed) from error
    copy.seek(0)


def explained(error: av.FFmpegError, feed: Feed) -> SourceError:
    """FFmpeg's own message is left out: it holds the URL, password and all."""
    if isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError):
        return RefusedLoginError(f"Cannot read {feed.name}: it refused the user and password. Check them in the URL.")
    reason = next((text for kind, text in REASONS.items() if isinstance(error, kind)), str(error.strerror))
    if feed.kind == "url":
        if isinstance(error, av.error.InvalidDataError):
            reason = "what it sends is not a video. Use the camera's stream address, not its web page"
        elif error.errno == errno.EIO:
            reason = "the host is unknown, or the connection broke"
            if feed.target.partition(":")[0] in ("https", "rtsps", "rtmps"):
                reason += ", or its certificate is not trusted (name one with the option ca_file)"
        if re.search(r"://.*[/?#].*@", _address(feed)):
            reason += ". In a password, write / as %2F, ? as %3F and # as %23"
    return SourceError(f"Cannot read {feed.name}: {reason}.")


def _address(feed: Feed) -> str:
    if feed.kind != "url":
        return f"file:{feed.target}"  # with the prefix, a colon in the name is no protocol
    return UNESCAPED_PASSWORD.sub(lambda login: login[1] + quote(login[2], safe="%"), feed.target)


def _timeouts(feed: Feed) -> tuple[float, float] | None:
    if feed.kind != "url":
        return None
    steady = feed.live and not feed.target.partition("?")[0].endswith(PLAYLIST_SUFFIXES)
    return OPEN_SECONDS, SILENT_SECONDS if steady else DOWNLOAD_SILENT_SECONDS


def _options(feed: Feed) -> dict[str, str]:
    options = {}
    if feed.kind == "url":
        options = {"rtsp_transport": "tcp", "allowed_media_types": "video", "tls_verify": "1"}
        if authorities := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = authorities
        if feed.live:
            options |= {"analyzeduration": "100000", "fpsprobesize": "0"}  # frames must not queue up behind a probe
        if feed.is_http:
            options["reconnect"] = "1"  # resumes a download that a server closed because we read slowly
            options["live_start_index"] = "-1"  # HLS would start three segments behind, and stay there
    return options | {key: str(value) for key, value in feed.source.options.items()}


def _video_stream(container: InputContainer, feed: Feed) -> VideoStream:
    if container.format.name in TEXT_FORMATS:
        raise SourceError(f"Cannot read {feed.name}: it is not a video or an image.")
    moving = [one for one in container.streams.video if not one.disposition & av.stream.Disposition.attached_pic]
    if not moving:
        holds = "only audio" if container.streams.audio else "no video"
        raise SourceError(f"Cannot read {feed.name}: it holds {holds}. Name a video.")
    decodable = [one for one in moving if one.codec_context]
    if not decodable:
        raise SourceError(f"Cannot read {feed.name}: its codec is unknown. Convert it to H.264.")
    return max(decodable, key=lambda one: one.width * one.height)
