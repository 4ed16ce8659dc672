"""Start to finish in a new process: `import multibox`, and `multibox detect` on one image with each model.

    python benchmarks/startup.py PHOTO MODEL.onnx...

Each time includes starting and ending Python. The files are in the system's cache, as on any run but the first.
"""

import argparse
import shutil
import subprocess
import sys
import sysconfig
from statistics import median
from time import perf_counter

from multibox.backends.selection import CPU_ORDER
from multibox.devices import cpu_count, cpu_name
from multibox.extras import is_installed


def seconds_for(command):
    start = perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    detect = [shutil.which("multibox", path=sysconfig.get_path("scripts")), "detect", "--device", "cpu"]
    commands = {"import multibox": [sys.executable, "-c", "import multibox"]}
    for model in arguments.models:
        for backend in filter(is_installed, CPU_ORDER["fp32"]):
            commands[f"detect {model} on {backend}"] = [*detect, model, arguments.photo, "--backend", backend]
    rounds = [[seconds_for(command) for command in commands.values()] for _ in range(arguments.runs)]
    print(f"{cpu_name()}, {cpu_count()} cores; seconds over {arguments.runs} runs")
    for name, times in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"median {median(times):.2f}, best {min(times):.2f}  {name}")


if __name__ == "__main__":
    main()
