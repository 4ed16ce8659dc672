"""What a caller may name as a source, and what each turns out to be."""

import glob
import logging
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import groupby
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

from multibox.errors import OptionError, SourceError
from multibox.folders import HEIC_SUFFIXES, IMAGE_SUFFIXES, files_under, find_images
from multibox.images import is_image
from multibox.ordering import natural_order
from multibox.video.redaction import redacted

log = logging.getLogger("multibox")

Kind = Literal["images", "video", "url", "webcam", "frames"]
URL = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "udp", "tcp")
RECORDING_SUFFIXES = frozenset({".3gp", ".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
VIDEO_SUFFIXES = RECORDING_SUFFIXES | {".flv", ".h264", ".h265", ".hevc", ".m2ts", ".mjpeg", ".mjpg", ".mts", ".ts"}


@dataclass(frozen=True, repr=False)
class Source:
    """A source with settings of its own.

    target: a video or image file, a folder or glob, a webcam's number, a URL, or an iterable of frames.
    name: what results and the status call it. live: whether the newest frame wins; by default, for cameras and streams.
    max_fps: the most frames a second to detect in. options: FFmpeg's for a video or URL, OpenCV's for a webcam.
    """

    target: Any
    _: KW_ONLY
    name: str | None = None
    live: bool | None = None
    max_fps: float | None = None
    options: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.max_fps is not None and not (isinstance(self.max_fps, Real) and 0 < self.max_fps < math.inf):
            raise OptionError(f"max_fps is a number above 0, not {self.max_fps!r}.")
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise OptionError(f"A source's name is some text, not {self.name!r}.")

    def __repr__(self) -> str:
        shown = redacted(self.target) if isinstance(self.target, str) else type(self.target).__name__
        return f"Source({shown!r}, name={self.name!r}, live={self.live}, max_fps={self.max_fps})"


@dataclass(frozen=True)
class Feed:
    """One run of frames. `target` is its path, URL, number or iterable; `paths` are the files that it reads."""

    kind: Kind
    name: str
    source: Source
    target: Any = field(default=None, repr=False)
    paths: tuple[Path, ...] = field(default=(), repr=False)

    @property
    def live(self) -> bool:
        """As far as is known before it is opened: only an HTTP server's answer settles it."""
        if self.source.live is not None:
            return self.source.live
        if self.is_http:
            return Path(self.target.partition("?")[0]).suffix.lower() not in RECORDING_SUFFIXES
        return self.kind in ("url", "webcam")

    @property
    def is_http(self) -> bool:
        return self.kind == "url" and self.target.startswith("http")

    @property
    def is_stills(self) -> bool:
        """Images with no name for the whole: each result bears its file's name, and is its frame 0."""
        return self.kind == "images" and self.source.name is None


def resolve_sources(sources: Iterable[Any]) -> list[Feed]:
    """A feed for each source, with distinct names. Unnamed images that follow each other make one, to keep order."""
    found = [feed for source in sources for feed in _feeds(source)]
    if not found:
        raise OptionError("Name at least one source: a file, a folder, a webcam's number, a URL or some frames.")
    feeds: list[Feed] = []
    for settings, run in groupby(found, lambda feed: feed.is_stills and (feed.source.live, feed.source.max_fps)):
        group = list(run)
        feeds += [replace(group[0], paths=tuple(path for one in group for path in one.paths))] if settings else group
    return _named_apart(feeds)


def _feeds(source: Any) -> Iterator[Feed]:
    if isinstance(source, Feed):
        yield source
    elif isinstance(source, Mapping):
        for name, one in source.items():
            yield from _feeds(replace(one, name=name) if isinstance(one, Source) else Source(one, name=name))
    elif not isinstance(source, Source):
        yield from _feeds(Source(source))
    elif isinstance(source.target, Source):
        inner = source.target
        live, options = source.live if inner.live is None else inner.live, {**source.options, **inner.options}
        name, max_fps = inner.name or source.name, inner.max_fps or source.max_fps
        yield from _feeds(Source(inner.target, name=name, live=live, max_fps=max_fps, options=options))
    elif isinstance(source.target, list | tuple) and all(map(_is_address, source.target)):
        feeds = [feed for one in source.target for feed in _feeds(replace(source, target=one))]
        if feeds and all(feed.kind == "images" for feed in feeds):
            feeds = [replace(feeds[0], paths=tuple(path for feed in feeds for path in feed.paths))]
        yield from feeds
    else:
        for kind, name, target, paths in _identify(source.target):
            yield Feed(kind, source.name or name, source, target, paths)


def _is_address(target: object) -> bool:
    return isinstance(target, str | os.PathLike | Integral | Source)


def _identify(target: Any) -> Iterator[tuple[Kind, str, Any, tuple[Path, ...]]]:
    """(kind, default name, target, paths) for each feed."""
    if isinstance(target, Integral) and not isinstance(target, bool):
        yield "webcam", f"webcam {target}", int(target), ()
    elif not isinstance(target, str | os.PathLike):
        if not isinstance(target, Iterable) or isinstance(target, bytes) or getattr(target, "ndim", 4) != 4:
            raise OptionError(
                f"A source is a path, a URL, a webcam's number or an iterable of frames, not this "
                f"{type(target).__name__}. For one frame, call the detector."
            )
        yield "frames", "frames", target, ()
    elif scheme := URL.match(text := os.fspath(target).strip()):
        if scheme[1].lower() not in SCHEMES:
            raise SourceError(f"Cannot read {redacted(text)}: a URL starts with one of {', '.join(SCHEMES)}.")
        yield "url", redacted(text), scheme[0].lower() + text[scheme.end() :], ()
    elif number := re.fullmatch(r"(?:/dev/video)?([0-9]{1,4})", text) if not _is_file_or_folder(text) else None:
        yield from _identify(int(number[1]))
    else:
        for still, run in groupby(_files(os.fspath(target)), _is_still):
            paths = tuple(run)
            if still:
                yield "images", os.fspath(target), None, paths
            else:
                yield from (("video", str(path), path, (path,)) for path in paths)


def _is_file_or_folder(text: str) -> bool:
    return os.path.isfile(text) or os.path.isdir(text)  # noqa: PTH112, PTH113 (these never raise)


def _files(text: str) -> list[Path]:
    if os.path.isdir(text):  # noqa: PTH112
        videos = files_under(Path(text), VIDEO_SUFFIXES)
        if videos and not files_under(Path(text), IMAGE_SUFFIXES):
            return _in_reading_order(videos)
        if videos:
            log.warning("Reading the images in %s, not its %d video(s). Name those to read them.", text, len(videos))
        return _in_reading_order(find_images([text]))
    if os.path.exists(text):  # noqa: PTH110
        return [Path(text)]
    matches = map(Path, glob.glob(os.path.expanduser(text), recursive=True))  # noqa: PTH111, PTH207
    if found := [path for path in matches if path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES]:
        return _in_reading_order(found)
    problem = "matches no image or video" if "*" in text else "does not exist"
    raise SourceError(
        f"{redacted(text)} {problem}. Name an image, a video, a folder, a webcam's number, or a URL such as rtsp://..."
    )


def _in_reading_order(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: list(map(natural_order, path.parts)))


def _is_still(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in IMAGE_SUFFIXES or suffix in HEIC_SUFFIXES or (suffix not in VIDEO_SUFFIXES and is_image(path))


def _named_apart(feeds: list[Feed]) -> list[Feed]:
    seen: Counter[str] = Counter()
    named = []
    for feed in feeds:
        seen[feed.name] += 1
        if seen[feed.name] > 1 and feed.source.name:
            raise OptionError(f"Several sources are named {feed.name!r}. Give each video or stream its own name.")
        named.append(feed if seen[feed.name] == 1 else replace(feed, name=f"{feed.name} ({seen[feed.name]})"))
    return named
