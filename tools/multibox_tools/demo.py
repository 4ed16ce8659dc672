"""The whole chain, run as the commands that a user would type."""

import os
import shlex
import subprocess
import sys
from itertools import count
from pathlib import Path

import click

from multibox import MultiboxError
from multibox.backends.selection import can_run_engines
from multibox.devices import has_gpu
from multibox.extras import is_installed, require
from multibox.interruption import deferring_stop
from multibox.outputs import check_writable
from multibox_export.engines import ARCH_WITHOUT_GPU
from multibox_export.loading import require_training
from multibox_tools.scenes import write_scenes
from multibox_train.data import load_dataset

SCENE_INPUT_SIZE = 128
PICTURES = 4


def run_demo(out: Path, data: Path | None, seconds: float) -> None:
    """Work in `out`, or in a new numbered folder inside it if it holds anything: nothing is ever replaced."""
    require_training()
    require("onnxruntime", "cpu")
    check_writable(out / "model.onnx")
    if out.is_dir() and any(out.iterdir()):
        out = next(folder for number in count(2) if not (folder := out / str(number)).exists())
    from_scratch: tuple[object, ...] = ()
    if data is None:
        data, from_scratch = out / "scenes", ("--size", SCENE_INPUT_SIZE, "--no-pretrained")
        write_scenes(data, train=400, val=40)
        click.echo(f"Generated scenes of circles, squares and triangles in {data}.")
    photos = [sample.image for sample in load_dataset(data).val[:PICTURES]]
    checkpoint, model, engine = out / "run" / "best.safetensors", out / "model.onnx", out / "model.engine"

    _run("multibox", "train", data, "--out", checkpoint.parent, "--time", f"{seconds:g}", *from_scratch)
    _run("export-ssd", checkpoint, "-o", model)
    if can_run_engines():
        _run("multibox", "build", model, "-o", engine)
        model = engine
    elif is_installed("tensorrt_rtx"):
        _run("multibox", "build", model, "-o", engine, "--arch", ARCH_WITHOUT_GPU)
        reason = "TensorRT cannot use this GPU (see multibox doctor)" if has_gpu() else "There is no GPU here"
        click.echo(f"{reason}, so the engine is built but not run: the next steps run the ONNX file.")
    else:
        click.echo("\nSkipping the engine, as no TensorRT works here: the next steps run the ONNX file.")
    _run("multibox", "verify", checkpoint, model, *photos)
    _run("multibox", "eval", model, data)
    _run("multibox", "detect", model, *photos, "--out", out / "detections")
    _run("multibox", "bench", model)
    click.echo(f"\nDone. Pictures of the detections are in {out / 'detections'}.")


def _run(program: str, *arguments: object) -> None:
    words = [str(argument) for argument in arguments]
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    click.secho(f"\n$ {join([program, *words])}", bold=True)
    subcommand = ["export"] if program == "export-ssd" else []
    with deferring_stop():  # Ctrl-C reaches the command too, which subprocess would kill before it has saved
        status = subprocess.run([sys.executable, "-m", "multibox_tools", *subcommand, *words], check=False).returncode
    if status:
        click.echo()  # if a closed pipe stopped the command, this ends the demo as quietly
        raise MultiboxError("The demo stopped at the command above. Run multibox doctor to check the installation.")
