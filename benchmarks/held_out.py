"""What `optimize` costs on photos that its search never saw.

    python benchmarks/held_out.py CHECKPOINT DATA OUT.onnx [--time 300]

The search gets every other validation photo. The rest judge its choice, with a 95% interval by a paired bootstrap.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

from multibox_export.loading import open_model
from multibox_tools.optimization import DEFAULT_SECONDS, optimize
from multibox_train.ap_change import Judge
from multibox_train.data import load_dataset
from multibox_train.evaluation import evaluate


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("checkpoint", "data", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--time", type=float, default=DEFAULT_SECONDS)
    arguments = parser.parse_args()
    dataset, start = load_dataset(arguments.data), time.perf_counter()
    searched, held = replace(dataset, val=dataset.val[::2]), dataset.val[1::2]
    outcome = optimize(arguments.checkpoint, searched, arguments.out, seconds=arguments.time, report=print)
    print(f"Chose {outcome.chosen.candidate} in {time.perf_counter() - start:.0f} s.")
    original, chosen = open_model(arguments.checkpoint, device="cpu"), open_model(arguments.out, device="cpu")
    cost = Judge(original, held)(chosen, (2.5, 97.5))
    print(f"On the other {len(held)} photos: {cost.change:+.4f} ({cost.low:+.3f} to {cost.high:+.3f})")
    print("On all: AP {:.4f}, from {:.4f}".format(*(evaluate(model, dataset.val).ap for model in (chosen, original))))


if __name__ == "__main__":
    main()
