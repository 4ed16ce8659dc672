"""What scaling the YUV planes costs, against `Detector` on the same frames decoded at full size.

    python benchmarks/video_agreement.py MODEL DATA [VIDEO...]

DATA's validation photos are stretched to each size and encoded as H.264, and both ways are scored against the labels.
In each VIDEO, each way's confident detections are sought among the other's.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np

from multibox import Detector
from multibox.boxes import iou
from multibox_export.loading import open_model
from multibox_train.data import PhotoReader, load_evaluation_split
from multibox_train.evaluation import EVALUATION_SCORE
from multibox_train.metrics import coco_accuracy

SIZES = (640, 360), (1920, 1080)
CONFIDENT, SAME_BOX = 0.3, 0.9


def encode(split, size, path):
    """Gives the labels at the video's size."""
    truth = []
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "veryfast", "crf": "20"})
        stream.width, stream.height = size
        for pixels, sample in map(PhotoReader(split).read, split):
            scale = np.tile(np.divide(size, pixels.shape[1::-1]), 2).astype(np.float32)
            truth.append(replace(sample, boxes=sample.boxes * scale))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.resize(pixels, size), "rgb24")))
        container.mux(stream.encode())
    return truth


def both_ways(detector, path):
    with av.open(path) as container:
        whole = [detector(frame.to_ndarray(format="bgr24")) for frame in container.decode(video=0)]
    return [result.detections for result in detector.stream(path)], whole


def partners(found, other):
    """For each confident detection: the IoU with the nearest of its class in `other`, and their scores' difference."""
    for box, score, class_id in zip(found.xyxy, found.confidence, found.class_id, strict=True):
        if score > CONFIDENT:
            overlaps = iou(box, other.xyxy) * (other.class_id == class_id)
            yield overlaps.max(), abs(score - other.confidence[overlaps.argmax()])


def agreement(fast, whole):
    pairs = zip(fast + whole, whole + fast, strict=True)
    overlaps, gaps = np.reshape([pair for ways in pairs for pair in partners(*ways)], (-1, 2)).T
    if not len(overlaps):
        return f"{len(fast)} frames, with no confident detection"
    return (
        f"{len(fast)} frames; of {len(overlaps)} detections, {np.mean(overlaps >= SAME_BOX):.1%} have a partner at IoU "
        f"{SAME_BOX}; median IoU {np.median(overlaps):.3f}, median score difference {np.median(gaps):.4f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("videos", type=Path, nargs="*")
    arguments = parser.parse_args()
    split = load_evaluation_split(arguments.data)
    with (
        Detector(open_model(arguments.model), score=EVALUATION_SCORE) as detector,
        tempfile.TemporaryDirectory() as tmp,
    ):
        for size in SIZES:
            truth = encode(split, size, path := Path(tmp, "labelled.mp4"))
            fast, whole = both_ways(detector, path)
            aps = [coco_accuracy(truth, found).ap for found in (fast, whole)]
            print(f"{size[0]}x{size[1]}: AP {aps[0]:.4f} streamed, {aps[1]:.4f} at full size; {agreement(fast, whole)}")
        for video in arguments.videos:
            print(f"{video.name}: {agreement(*both_ways(detector, video))}")


if __name__ == "__main__":
    main()
