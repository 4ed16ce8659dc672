"""CPU seconds and peak memory of each command and API call, at a usual size and at ten times that. Needs Linux.

    python benchmarks/scaling.py [--only TEXT...] [--inputs DIR] [--profile]

Each measurement has a process of its own, forked from one that has only imported libraries. The rows called start-up
give the cost of those imports, each on top of the last. The networks are tiny, so that multibox's own code shows.
"MB" is the process's peak, and "+MB" what the job added to the memory that its inputs and its open model held.
A forked process counts a library's code only once it runs it. So "MB" can be less than the start-up's, and "+MB" holds
some code. Commands that only call one function, such as optimize and build, are measured through the command alone.
"""

import argparse
import cProfile
import importlib
import os
import pstats
import re
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ.update(OMP_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")  # a waiting thread spins, which counts as CPU time

import numpy as np

import scaling_inputs as made
from multibox import Detector, VideoWriter, draw
from multibox.frames import HostFrame
from multibox.preprocess import preprocess
from multibox_export.loading import open_model
from multibox_tools.cli import main as multibox

LIBRARIES = {
    "runtime": ("onnxruntime", "av", "PIL.Image"),
    "torch": ("multibox_train.training", "matplotlib.figure"),
    "exporter": ("onnxscript", "torch.onnx", "multibox_tools.optimization"),
}
CASES = {kit: [] for kit in LIBRARIES}
MEGAPIXEL = 1_000_000
ONE_THREAD = "--threads", 1


def case(name, unit, *sizes, kit="runtime"):
    """Registers a function that takes a size, makes its inputs, and gives the job to measure."""

    def register(prepare):
        CASES[kit].append((name, unit, sizes, prepare))
        return prepare

    return register


def command(*words):
    def run():
        if status := multibox(list(map(str, words)), standalone_mode=False):
            raise RuntimeError(f"{words} ended with status {status}")

    return run


def out(name):
    """A path in the folder that this measurement's outputs go to."""
    return Path(os.environ["SCALING_OUT"], name)


def detector(model=None, **options):
    return Detector(model or made.heads(), threads=1, **options)


def passing(candidates, classes=8):
    """The score threshold that this many candidates of `made.picture()` pass."""
    with detector(made.heads(classes)) as opened:
        scores = opened.backend.infer(preprocess(HostFrame(made.picture(), bgr=True), opened.spec).image[None])[1]
    return float(np.sort(scores, axis=None)[-candidates - 1])


def repeated(times, call, *arguments):
    def run():
        for _ in range(times):
            call(*arguments)

    return run


def streamed(*sources):
    opened = detector()
    return lambda: sum(1 for _ in opened.stream(*sources))


def detect(*words, model=None):
    return command("detect", model or made.heads(), *words, *ONE_THREAD)


def cameras(count, frames=30):
    return {f"camera{number}": made.clip(frames) for number in range(count)}


@case("Detector x20, 30 candidates", "classes", 8, 80, 800)
def _(classes):
    return repeated(20, detector(made.heads(classes), score=passing(30, classes)), made.picture())


@case("Detector x20, score 0.001", "classes", 8, 80, 800)
def _(classes):
    return repeated(20, detector(made.heads(classes), score=0.001), made.picture())


@case("Detector x100", "candidates", 10, 100, 1000, 10_000)
def _(candidates):
    return repeated(100, detector(score=passing(candidates)), made.picture())


@case("Detector x100, array", "megapixels", 1.2, 12)
def _(megapixels):
    return repeated(100, detector(), made.picture(megapixels * MEGAPIXEL))


@case("Detector x5, JPEG", "megapixels", 1.2, 12)
def _(megapixels):
    return repeated(5, detector(), made.photos(1, round(megapixels * MEGAPIXEL)) / "0.jpg")


@case("Detector.batch, 800 classes", "images", 2, 20, 200)
def _(images):
    return partial(detector(made.heads(800)).batch, [made.picture()] * images)


case("Detector.stream", "frames", 60, 600)(lambda frames: streamed(made.clip(frames)))
case("Detector.stream", "megapixels", 0.3, 3)(lambda size: streamed(made.clip(30, round(size * MEGAPIXEL))))
case("Detector.stream", "streams", 2, 20)(lambda streams: streamed(cameras(streams)))
case("Detector.stream", "images", 30, 300)(lambda images: streamed(made.photos(images)))
case("detect --json", "images", 30, 300)(lambda images: detect(made.photos(images), "--json"))
case("detect --json, score 0.001", "classes", 8, 80, 800)(
    lambda classes: detect(made.photos(10), "--json", "--score", 0.001, model=made.heads(classes))
)
case("detect, 10 images", "boxes", 30, 300)(
    lambda boxes: detect(made.photos(10), "--score", 0.001, model=made.heads(detections=boxes))
)
case("detect --out FOLDER", "megapixels", 1.2, 12)(
    lambda size: detect(made.photos(3, round(size * MEGAPIXEL)), "--json", "--out", out("drawn"))
)
case("detect --out CSV", "frames", 60, 600)(lambda frames: detect(made.clip(frames), "--out", out("boxes.csv")))
case("detect --out FOLDER", "streams", 2, 20)(
    lambda streams: detect(*(f"{name}={clip}" for name, clip in cameras(streams, 10).items()), "--out", out("drawn"))
)


@case("draw x20", "boxes", 30, 300)
def _(boxes):
    frame = made.picture()
    return repeated(20, draw, frame, detector(made.heads(detections=boxes), score=0.001)(frame))


@case("draw x20", "megapixels", 1.2, 12)
def _(megapixels):
    frame = made.picture(megapixels * MEGAPIXEL)
    return repeated(20, draw, frame, detector(made.heads(detections=30), score=0.001)(frame))


def filming(frames, pixels):
    opened, clip = detector(), made.clip(frames, pixels)

    def run():
        with VideoWriter(out("drawn.mp4")) as writer:
            for result in opened.stream(clip):
                writer.write(result)

    return run


case("VideoWriter", "frames", 60, 600)(lambda frames: filming(frames, 320 * 240))
case("VideoWriter", "megapixels", 0.08, 0.8)(lambda megapixels: filming(60, round(megapixels * MEGAPIXEL)))


def validation(**sizes):
    from multibox_train.data import load_evaluation_split

    return load_evaluation_split(made.data(**sizes))


def evaluating(classes=8, **sizes):
    from multibox_train.evaluation import evaluate

    return partial(evaluate, open_model(made.heads(classes), threads=1), validation(classes=classes, **sizes))


def eval_command(classes=8, **sizes):
    return command("eval", made.heads(classes), made.data(classes=classes, **sizes), *ONE_THREAD)


for title, scoring in (("evaluate", evaluating), ("eval", eval_command)):
    case(title, "images", 30, 300)(lambda images, scoring=scoring: scoring(images=images))
    case(title, "boxes an image", 5, 50, 500)(lambda boxes, scoring=scoring: scoring(boxes=boxes))
    case(title, "classes", 8, 80, 800)(lambda classes, scoring=scoring: scoring(classes=classes, boxes=50))


@case("AP interval of int8 and optimize, 1 class", "images", 60, 600)
def _(images):
    from multibox_train.ap_change import Judge

    return partial(Judge, open_model(made.heads(1), threads=1), validation(images=images, classes=1))


@case("compare, 6 images", "detections", 100, 1000)
def _(detections):
    from multibox_export.parity import compare

    first, second = (open_model(made.heads(80, detections), threads=1) for _ in range(2))
    first.spec = second.spec = first.spec.changed(score_threshold=0.001)
    return partial(compare, first, second, [made.picture(seed=seed) for seed in range(6)])


case("verify", "images", 30, 300)(lambda n: command("verify", made.heads(), made.heads(), made.photos(n), *ONE_THREAD))
case("verify", "classes", 8, 80, 800)(lambda n: command("verify", made.heads(n), made.heads(n), *ONE_THREAD))
case("inspect", "classes", 8, 80, 800)(lambda classes: command("inspect", made.heads(classes)))


def bench(source):
    return command("bench", made.heads(), "--source", source, "--time", 0, *ONE_THREAD)


case("bench --time 0, 32 images", "megapixels", 0.3, 3)(lambda size: bench(made.photos(32, round(size * MEGAPIXEL))))
case("bench --time 0", "frames", 60, 600)(lambda frames: bench(made.clip(frames)))


case("doctor", "", 1)(lambda _: command("doctor"))


@case("import ONNX", "classes", 8, 80, 800)
def _(classes):
    described = "--labels", made.label_file(classes), "--mean", 127, "--std", 128
    return command("import", made.detectnet(classes), "-o", out("imported.onnx"), *described)


@case("import_model, checkpoint", "classes", 8, 80, kit="torch")
def _(classes):
    from multibox_export.importing import import_model

    file = made.torchvision_ssdlite(classes)
    return partial(import_model, file, out("imported.safetensors"), labels=made.label_file(classes))


def stepping(side=128, **sizes):
    from multibox_train.batches import TrainingPhotos, stream_batches
    from multibox_train.data import load_dataset
    from multibox_train.learner import Learner
    from multibox_train.planning import choose_settings, starting_network
    from multibox_train.team import joining_team

    dataset, options = load_dataset(made.data(**sizes)), {"size": (side, side), "pretrained": False}
    with joining_team("cpu") as team:
        network = starting_network(dataset, options)
        settings = choose_settings(dataset, options, network, team)
        learner = Learner(network, settings, team)
    batches = stream_batches(TrainingPhotos(dataset.train, network.spec, 2**30), settings)
    return repeated(3, lambda: learner.step(next(batches), 0.5))


def validating(classes=8, side=128, images=16):
    from multibox_train.evaluation import evaluate

    backend = open_model(made.checkpoint(classes, side), device="cpu", threads=1)
    return partial(evaluate, backend, validation(images=images, boxes=50, classes=classes))


case("train, 3 steps", "boxes an image", 5, 50, 500, kit="torch")(lambda boxes: stepping(boxes=boxes))
case("train, 3 steps", "classes", 80, 800, kit="torch")(lambda classes: stepping(classes=classes, boxes=50))
case("train, 3 steps", "pixels a side", 96, 320, kit="torch")(stepping)
case("train, a validation", "images", 16, 160, kit="torch")(lambda images: validating(images=images))
case("train, a validation", "classes", 8, 80, 800, kit="torch")(validating)
case("train, a validation", "pixels a side", 96, 320, kit="torch")(lambda side: validating(side=side))


@case("train --epochs 1", "images", 16, 160, kit="torch")
def _(images):
    options = "--size", 64, "--epochs", 1, "--no-pretrained", "--device", "cpu"
    return command("train", made.data(images), "--out", out("run"), *options, *ONE_THREAD)


@case("export-ssd", "classes", 8, 80, kit="exporter")
def _(classes):
    return command("export", made.checkpoint(classes), "-o", out("model.onnx"))


@case("export_onnx", "pixels a side", 96, 320, kit="exporter")
def _(side):
    from multibox_export.onnx_export import export_onnx

    return partial(export_onnx, made.checkpoint(side=side), out("model.onnx"))


@case("export-ssd --precision int8", "images", 16, 160, kit="exporter")
def _(images):
    lossy = "--precision", "int8", "--data", made.data(images), "--max-ap-drop", 1
    return command("export", made.checkpoint(), "-o", out("model.onnx"), *lossy)


@case("optimize", "images", 16, 160, kit="exporter")
def _(images):
    options = "--data", made.data(images), "--max-ap-drop", 1, "--time", 3000, "--device", "cpu"
    return command("optimize", made.checkpoint(), "-o", out("model.onnx"), *options, *ONE_THREAD)


def deploying(target, name, classes):
    return command("export", made.exported(classes), "-o", out(name), "--target", target)


for target, name in (("nms", "model.onnx"), ("triton", "models")):
    case(f"export-ssd --target {target}", "classes", 8, 80, kit="exporter")(partial(deploying, target, name))


@case("Detector.batch, ssd-fast at 320", "images", 2, 20, kit="exporter")
def _(images):
    return partial(detector(made.exported(side=320)).batch, [made.picture()] * images)


@case("build", "classes", 8, 80, kit="exporter")
def _(classes):
    return command("build", made.exported(classes), "-o", out("model.engine"))


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) / 1000


def cpu_seconds():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(kit, index, size, profile):
    """(CPU seconds, peak MB, MB added), or None where inputs had to be made first, which would distort them."""
    files = set(Path().iterdir())
    job = CASES[kit][index][-1](size)
    if files != set(Path().iterdir()):
        return None
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    held, start, profiler = megabytes("VmRSS"), cpu_seconds(), cProfile.Profile(time.process_time)
    with out("log.txt").open("w") as log, redirect_stdout(log), redirect_stderr(log):
        profiler.runcall(job) if profile else job()
    figures = cpu_seconds() - start, megabytes("VmHWM"), megabytes("VmHWM") - held
    if profile:
        pstats.Stats(profiler, stream=sys.stderr).sort_stats("cumulative").print_stats("multibox", 25)
    return figures


def in_new_process(*arguments):
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("fork")) as pool:
        os.environ["SCALING_OUT"] = folder
        return pool.submit(measure, *arguments).result()


def print_row(name, sizes, figures):
    seconds, peak, added = zip(*figures, strict=True)
    columns = (
        " / ".join(f"{one:.{places}f}" for one in values) for values, places in ((seconds, 2), (peak, 0), (added, 0))
    )
    print("|", " | ".join((name, sizes, *columns)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="cases whose name has one of these")
    parser.add_argument("--inputs", type=Path, metavar="DIR", help="keep the generated files here, for the next run")
    parser.add_argument("--profile", action="store_true", help="also show where the main thread's time goes")
    options = parser.parse_args()
    print("| Case | Sizes | CPU seconds | MB | +MB |\n|---|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        (folder := options.inputs or Path(scratch)).mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
        seconds = held = 0
        chosen = {
            kit: [index for index, (name, *_) in enumerate(cases) if any(text in name for text in options.only)]
            for kit, cases in CASES.items()
        }
        while chosen and not chosen[last := next(reversed(chosen))]:
            del chosen[last]
        for kit, indices in chosen.items():
            for module in LIBRARIES[kit]:
                importlib.import_module(module)
            now = megabytes("VmRSS")
            print_row(f"start-up: {kit}", "", [(time.process_time() - seconds, now, now - held)])
            seconds, held = time.process_time(), now
            for index in indices:
                name, unit, sizes, _ = CASES[kit][index]
                attempts = (partial(in_new_process, kit, index, size, options.profile) for size in sizes)
                figures = [attempt() or attempt() for attempt in attempts]
                print_row(name, f"{' / '.join(map(str, sizes))} {unit}" * bool(unit), figures)


if __name__ == "__main__":
    main()
