"""A trained checkpoint on the GPU pipeline against the CPU path, on a data set's validation photos.

python benchmarks/gpu_agreement.py CHECKPOINT DATA
"""

import argparse
from pathlib import Path

import cv2
import torch

from multibox import Detector
from multibox.images import read_rgb
from multibox_export.loading import open_reference
from multibox_export.parity import compare
from multibox_train.checkpoints import load_checkpoint
from multibox_train.data import load_evaluation_split
from multibox_train.evaluation import EVALUATION_SCORE, evaluate
from multibox_train.metrics import coco_accuracy
from multibox_train.torch_executor import open_on_gpu


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    split, reference = load_evaluation_split(arguments.data), open_reference(arguments.checkpoint)
    photos = [read_rgb(sample.image) for sample in split]
    print(f"CPU: AP {evaluate(reference, split).ap:.5f}")
    for precision in ("fp32", "fp16"):
        backend = open_on_gpu(load_checkpoint(arguments.checkpoint), torch.device("cuda:0"), precision)
        with Detector(backend, score=EVALUATION_SCORE, color="rgb") as detector:
            found = detector.batch(torch.tensor(photo).cuda() for photo in photos)
            print(f"{backend.device}, {precision}, full-size device frames: AP {coco_accuracy(split, found).ap:.5f}")
            if precision == "fp32":
                size = backend.spec.width, backend.spec.height
                for stage in compare(reference, backend, [cv2.resize(rgb, size)[..., ::-1] for rgb in photos]).stages:
                    print(f"  at the input size, {stage.name}: {'equal' if stage.equal else 'DIFFERS'}, {stage.detail}")


if __name__ == "__main__":
    main()
