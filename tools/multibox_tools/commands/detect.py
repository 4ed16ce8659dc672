import glob
import math
import os
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import click

from multibox import Detector, Result, Source, SourceError, Stream
from multibox.interruption import deferring_stop, unwinding_on_sigterm
from multibox.video.redaction import CREDENTIALS, redacted
from multibox.video.sources import URL, resolve_sources
from multibox_tools.commands.shared import Command, Number, backend_options, iou_option, json_option, score_option
from multibox_tools.console import notice, print_json, print_line, print_table
from multibox_tools.output_files import OutputFiles
from multibox_tools.output_plan import plan_outputs
from multibox_tools.stream_progress import StreamProgress
from multibox_tools.window import Window

NAMED = re.compile(r"([^=/\\:@?]+)=(.+)", re.DOTALL)  # a URL has one of those signs before any "="
POLL_SECONDS, STATUS_SECONDS = 0.05, 0.25


def _local_path(text: str) -> str:
    is_url = URL.match(text.strip()) or CREDENTIALS.match(text) or ("?" in text and redacted(text) != text)
    if is_url and not Path(text).drive and not os.path.lexists(text):
        raise click.BadParameter(f"{redacted(text)} is a URL, which only a SOURCE may be. Name a local path.")
    return text


def _key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise click.BadParameter("write KEY=VALUE, such as rtsp_transport=udp")
    return key, value


@click.command(cls=Command)
@click.argument("model", type=_local_path)
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@score_option
@iou_option
@click.option("--class", "classes", multiple=True, metavar="LABEL", help="Report only this class. Repeatable.")
@click.option(
    "--out",
    "-o",
    "outs",
    type=_local_path,
    multiple=True,
    metavar="PATH",
    help="A .jsonl or .csv file; or, with the boxes drawn, a video (.mp4, .mov, .mkv), picture or folder. Repeatable.",
)
@click.option("--show", is_flag=True, help="Show the boxes in a window. q or Esc stops.")
@click.option("--max-fps", type=Number(0, min_open=True), metavar="N", help="Most frames a second from each source.")
@click.option("--live", is_flag=True, help="Treat every source as a camera: the newest frame wins.")
@click.option(
    "--option",
    "settings",
    type=_key_and_value,
    multiple=True,
    metavar="KEY=VALUE",
    help="FFmpeg's, such as rtsp_transport=udp, or a webcam's, such as frame_width=1280. Repeatable.",
)
@click.option("--gpu-decode", is_flag=True, help="Decode video on the GPU.")
@backend_options()
@json_option
def detect(**options: Any) -> None:
    """Find objects in images, videos, webcams and streams.

    MODEL is a checkpoint, an ONNX file, an engine, or torchvision:ssdlite320 for COCO's classes.

    SOURCE is an image, a video, a folder, a quoted glob, a webcam's number, or a URL such as rtsp://camera/1.
    NAME=SOURCE names one. A source that fails is reported, the rest are still done, and the exit status is 1.
    """
    with unwinding_on_sigterm():
        failed = _detect(**options)
    if failed:
        raise click.exceptions.Exit(1)


def _detect(
    model: str,
    sources: tuple[str, ...],
    score: float | None,
    iou: float | None,
    classes: tuple[str, ...],
    outs: tuple[str, ...],
    show: bool,
    max_fps: float | None,
    live: bool,
    settings: tuple[tuple[str, str], ...],
    gpu_decode: bool,
    as_json: bool,
    **options: Any,
) -> bool:
    """Whether any source failed."""
    from multibox_export.loading import open_model

    feeds = resolve_sources(
        Source(target, name=name, live=live or None, max_fps=max_fps, options=dict(settings))
        for name, target in map(_name_and_target, sources)
    )
    files = OutputFiles(plan_outputs(outs, feeds, Path(model)), live=any(feed.live for feed in feeds))

    def report(result: Result) -> None:
        if as_json:
            print_json(result.to_record())
        elif result.path:
            _print_image(result)
        elif not (outs or show):
            _print_frame(result)

    def summarise() -> None:
        if any(one.results for one in stream.status().values()):
            moving = any(feed.kind != "images" for feed in feeds)
            for line in progress.summary(stream.status()) * moving + files.summary():
                notice(line)

    with ExitStack() as stack:
        window = stack.enter_context(closing(Window(feeds))) if show else None
        backend = open_model(model, **options)
        detector = stack.enter_context(Detector(backend, score=score, iou=iou, classes=classes or None))
        stream, progress = detector.stream(*feeds, gpu_decode=gpu_decode), StreamProgress()
        try:
            # The stream has logged each failure by the time that it raises them all.
            with files, stream, closing(progress), suppress(SourceError):
                _follow(stream, files, progress, window, report)
        except (KeyboardInterrupt, SystemExit):
            summarise()
            raise
        summarise()
        status = stream.status()
        if window and any(feed.kind == "images" and status[feed.name].results for feed in feeds):
            window.wait(math.inf)
    return any(one.error and (one.state == "failed" or not one.live) for one in status.values())


def _follow(
    stream: Stream,
    files: OutputFiles,
    progress: StreamProgress,
    window: Window | None,
    report: Callable[[Result], None],
) -> None:
    updated = time.monotonic()
    while not (stream.closed or (window and window.closed)):
        with deferring_stop():  # so that every file ends at the same frame
            if result := stream.poll(POLL_SECONDS):
                files.write(result)
        if result:
            report(result)
        if window and result:
            window.show(result)
        elif window:
            window.wait(0)
        if time.monotonic() - updated > STATUS_SECONDS:
            updated, status = time.monotonic(), stream.status()
            files.finish_ended(status)
            progress.update(status)
            if window:
                window.update(status)


def _name_and_target(text: str) -> tuple[str | None, str]:
    named = NAMED.fullmatch(text)
    if not named or os.path.lexists(text) or glob.glob(text, recursive=True):  # noqa: PTH207
        return None, text
    return named[1], named[2]


def _print_image(result: Result) -> None:
    found = result.detections
    print_line(f"{result.path}: {len(found)} found")
    if len(found):
        rows = zip(found.labels, found.confidence, found.xyxy, strict=True)
        cells = [(label, f"{score:.3f}", *(f"{edge:.1f}" for edge in box)) for label, score, box in rows]
        print_table(("label", "score", "x1", "y1", "x2", "y2"), cells)


def _print_frame(result: Result) -> None:
    counts = ", ".join(f"{count} {label}" for label, count in Counter(result.detections.labels).most_common())
    print_line(f"{result.source} frame {result.index} at {result.timestamp or 0:.2f} s: {counts or 'nothing'}")
