"""Peak memory of `multibox train` as the number of photos grows tenfold, twice. Linux only.

    python benchmarks/train_memory.py [--seconds 40]

The photos are hard links to 400 generated 640x480 scenes. Each is decoded and cached as a photo of its own.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from multibox_tools.scenes import write_scenes

SCENES = 400


def multiply(folder, copies):
    header, *rows = (folder / "train_labels.csv").read_text().splitlines()
    for photo in list((folder / "train").iterdir()):
        for copy in range(copies):
            photo.with_name(f"{copy}-{photo.name}").hardlink_to(photo)
    lines = [header, *(f"{copy}-{row}" for copy in range(copies) for row in rows)]
    (folder / "train_labels.csv").write_text("\n".join(lines))


def peak_gigabytes(folder, seconds):
    command = "train", folder, "--out", folder / "run", "--time", str(seconds), "--device", "cpu"
    process = subprocess.Popen([sys.executable, "-m", "multibox_tools", *command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("Training failed.")
    return usage.ru_maxrss * 1024 / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=40, help="for each run")
    seconds = parser.parse_args().seconds
    for copies in (1, 10, 100):
        with TemporaryDirectory() as temporary:
            write_scenes(folder := Path(temporary), SCENES, 40, (640, 480))
            multiply(folder, copies)
            print(f"{SCENES * copies:6,} photos: {peak_gigabytes(folder, seconds):.2f} GB", flush=True)


if __name__ == "__main__":
    main()
