from pathlib import Path

import click

from multibox import OptionError
from multibox.extras import require
from multibox.video.sources import resolve_sources
from multibox_tools.commands.shared import PATH, Command, Number, backend_options, json_option, score_option
from multibox_tools.console import print_json, print_table, working


@click.command(cls=Command)
@click.argument("models", type=PATH, nargs=-1, required=True, metavar="MODEL...")
@click.option(
    "--source", metavar="PATH", help="A video file, an image or a folder of images. Default: a generated 1080p frame."
)
@click.option("--batch", type=click.IntRange(1, 1024), metavar="N", default=1, help="Frames a call. Default: 1.")
@click.option(
    "--time",
    "seconds",
    type=Number(0, 3600),
    metavar="SECONDS",
    default=3.0,
    help="How long to time each model. Default: 3.",
)
@score_option
@backend_options("all")
@json_option
def bench(
    models: tuple[Path, ...],
    source: str | None,
    batch: int,
    seconds: float,
    score: float | None,
    backend: str | None,
    device: str | None,
    threads: int | None,
    as_json: bool,
) -> None:
    """Time frame in to detections out.

    MODEL is a checkpoint, an ONNX file or an engine. Several take turns.
    """
    from multibox_tools.benchmark import Setup, benchmark, load_frames, setups_here

    setups = [Setup(model, backend, device, threads, score) for model in models]
    if backend == "all":
        setups = [option for setup in setups for option in setups_here(setup)]
    feeds = [] if source is None else resolve_sources([source])
    if feeds and (len(feeds) > 1 or not feeds[0].paths):
        raise OptionError("--source is one video file, or images. A camera has its own pace: record a clip of it.")
    with working("Timing"):
        if feeds and feeds[0].kind == "video":
            require("av", "video")
            from multibox_tools.video_benchmark import benchmark_video

            results = benchmark_video(setups, feeds[0], batch, seconds)
        else:
            results = benchmark(setups, load_frames(*feeds[0].paths if feeds else ()), batch, seconds)
    if as_json:
        for result in results:
            print_json(result)
        return
    click.echo(f"{results[0].cpu}; {results[0].frames}, {batch} a call; times in ms a call")
    numbers = range(1, len(results) + 1)
    for number, one in zip(numbers, results, strict=True):
        using = f", {one.threads} threads" if one.threads else ""
        click.echo(f"{number}: {one.model} ({one.backend}, {one.device}{using})")
        click.echo("   " + ", ".join(f"{stage} {ms:.3f}" for stage, ms in one.stages.items()))
    rows = [
        (
            number,
            *(f"{ms:.3f}" for ms in (one.p50_ms, one.p90_ms, one.p99_ms)),
            *(f"{value:,.0f}" for value in (one.fps, one.cold_start_ms, one.peak_memory_mb)),
        )
        for number, one in zip(numbers, results, strict=True)
    ]
    print_table(("", "p50", "p90", "p99", "frames/s", "cold start", "peak MB"), rows)
