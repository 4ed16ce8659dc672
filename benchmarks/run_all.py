"""Every speed figure in docs/performance.md, beside the peers. `make bench` runs this.

    python benchmarks/run_all.py [DATA...] [--video CLIP] [--ultraface CHECKOUT] [--only PART...] [--out DIR]

The models are made once and kept in --out, so a second run only times. With no DATA or CLIP, generated ones stand in.
A part whose peer, program or device is absent is skipped, and the last lines say which and why.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import cv2

from multibox.devices import has_gpu
from multibox.extras import is_installed
from multibox_tools.scenes import write_scenes
from multibox_train.data import load_dataset

HERE = Path(__file__).parent


def run(*words):
    """A benchmark by its file's name, `multibox`, or another program."""
    program, *rest = words = list(map(str, words))
    print(f"\n$ {shlex.join(words)}", flush=True)
    start = [sys.executable, HERE / program] if program.endswith(".py") else [program]
    subprocess.run([*([sys.executable, "-m", "multibox_tools"] if program == "multibox" else start), *rest], check=True)


def made(path, *command):
    if not path.exists():
        run(*command)
    return path


class Models:
    """One data set's models, each made when first asked for."""

    def __init__(self, data, out):
        self.data, self.folder = data, out / data.stem
        self.folder.mkdir(parents=True, exist_ok=True)
        self.photos = [sample.image for sample in load_dataset(data).val]

    def checkpoint(self, model="ssd-fast"):
        folder = self.folder / model
        options = "--model", model, "--time", 60, "--device", "cpu", "--resume"
        return made(folder / "last.safetensors", "multibox", "train", self.data, "--out", folder, *options)

    def exported(self, model="ssd-fast", precision="fp32"):
        path = self.folder / f"{model}.{precision}.onnx"
        lossy = ("--precision", precision, "--data", self.data, "--max-ap-drop", 1) * (precision != "fp32")
        return made(path, "multibox", "export", self.checkpoint(model), "-o", path, *lossy)

    @cached_property
    def optimized(self):
        path = self.folder / "optimized.onnx"
        return made(path, "held_out.py", self.checkpoint(), self.data, path)

    @cached_property
    def ssdlite(self):
        return made(path := self.folder / "ssdlite.onnx", "peers.py", "ssdlite", self.data, path)


class Parts:
    def __init__(self, arguments):
        self._arguments, self._out, self.skipped = arguments, arguments.out, []
        if not arguments.data and not (self._out / "scenes").exists():
            write_scenes(self._out / "scenes", train=200, val=60)
        self._sets = [Models(data, self._out) for data in arguments.data or [self._out / "scenes"]]
        self._first = self._sets[0]

    def _has(self, present, lack):
        self.skipped += [] if present else [lack]
        return present

    def cpu(self):
        for models in self._sets:
            run("cpu.py", models.exported(), models.ssdlite, models.photos[0])
        run("cpu.py", self._first.exported(), self._first.ssdlite, *self._first.photos[:8])
        run("postprocess.py")

    def precision(self):
        path, yolo = self._out / "yolo26n.onnx", ()
        if self._has(path.exists() or is_installed("ultralytics"), "YOLO26n: pip install ultralytics"):
            yolo = "--yolo", made(path, "peers.py", "yolo", path)
        for models in self._sets:
            run("cpu.py", models.optimized, models.ssdlite, models.photos[0], *yolo)

    def ssd300(self):
        models, path, ncnn = self._first, self._first.folder / "ssd300.ncnn.param", ()
        if self._has(is_installed("ncnn") and is_installed("pnnx"), "ncnn: pip install ncnn pnnx"):
            ncnn = "--ncnn", made(path, "peers.py", "ncnn", models.checkpoint("ssd300"), path)
        run("ssd300.py", models.photos[0], models.exported("ssd300"), models.exported("ssd300", "int8"), *ncnn)

    def startup(self):
        run("startup.py", self._first.photos[0], self._first.exported(), self._first.optimized)

    def video(self):
        if not self._has(shutil.which("ffmpeg"), "video: install ffmpeg"):
            return
        source = ("-i", self._arguments.video) if self._arguments.video else ("-f", "lavfi", "-i", "testsrc2=d=15")
        clips, photos = [], self._out / "12mp"
        for size, frames in ("1920x1080", 500), ("640x480", 500), ("3840x2160", 200):
            encoding = "-an", "-s", size, "-frames:v", frames, "-pix_fmt", "yuv420p", "-preset", "veryfast"
            clips.append(made(clip := self._out / f"{size}.mp4", "ffmpeg", "-v", "error", *source, *encoding, clip))
        photos.mkdir(exist_ok=True)
        for index, photo in enumerate(self._first.photos[:24]):
            cv2.imwrite(str(photos / f"{index}.jpg"), cv2.resize(cv2.imread(str(photo)), (4000, 3000)))
        run("video.py", self._first.exported(), self._first.ssdlite, *clips, photos, "--rounds", 3)
        run("video.py", self._first.optimized, self._first.ssdlite, clips[0], "--rounds", 3)

    def live(self):
        if self._has(shutil.which("ffmpeg") and shutil.which("mediamtx"), "live: install ffmpeg and mediamtx"):
            run("live.py", self._first.exported())

    def ultraface(self):
        if self._has(checkout := self._arguments.ultraface, "ultraface: give --ultraface, a clone of its repository"):
            run("ultraface.py", checkout, checkout / "imgs" / "1.jpg", checkout / "imgs" / "2.jpg")

    def data(self):
        run("check_scale.py")
        run("scaling.py")
        run("train_memory.py", "--seconds", 30)

    def gpu(self):
        if self._has(has_gpu(), "gpu: there is none"):
            run("gpu.py")


def main():
    names = [name for name in vars(Parts) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="*", help="labelled photos; the first serves the parts that need one")
    parser.add_argument("--video", type=Path, help="scaled to each size")
    parser.add_argument("--ultraface", type=Path, metavar="CHECKOUT")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="PART", help=", ".join(names))
    parser.add_argument("--out", type=Path, default=Path("runs", "bench"))
    arguments = parser.parse_args()
    parts = Parts(arguments)
    for name in arguments.only:
        getattr(parts, name)()
    for lack in parts.skipped:
        print(f"Skipped {lack}.")


if __name__ == "__main__":
    main()
