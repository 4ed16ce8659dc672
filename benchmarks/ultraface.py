"""An imported face detector from photo to boxes, beside its own repository's ONNX script, in one run.

    python benchmarks/ultraface.py CHECKOUT PHOTO...

CHECKOUT is a clone of Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB. Its detect_imgs_onnx.py runs as written, with
its own session, resizing and NMS, but without caffe2, printing and drawing. The first photo is also timed at 1080p.
"""

import argparse
import ast
import os
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")

import cv2
import numpy as np
import onnxruntime

from multibox import Detector
from multibox.devices import cpu_count, cpu_name
from multibox_export.onnx_import import import_onnx
from multibox_tools.timing import take_turns

MODEL, LABELS = "models/onnx/version-RFB-320.onnx", "models/voc-model-labels.txt"
SCORE, IOU = 0.7, 0.3  # the script's


def their_script(checkout):
    """A function from a path or a BGR frame to boxes, made of the script's own statements."""
    sys.path.insert(0, str(checkout))
    import vision.utils.box_utils_numpy as box_utils

    onnxruntime.set_default_logger_severity(3)  # it warns about each weight
    session = onnxruntime.InferenceSession(checkout / MODEL)
    names = {"cv2": cv2, "np": np, "box_utils": box_utils, "threshold": SCORE}
    names |= {"ort_session": session, "input_name": session.get_inputs()[0].name}
    script = ast.parse((checkout / "detect_imgs_onnx.py").read_text()).body
    predict, loop = (next(one for one in script if isinstance(one, kind)) for kind in (ast.FunctionDef, ast.For))
    steps = [one for one in loop.body if ast.unparse(one).startswith(("image", "confidences", "boxes"))]
    define, detect = (compile(ast.Module(body, []), "detect_imgs_onnx.py", "exec") for body in ([predict], steps))
    exec(define, names)

    def run(source):
        names["orig_image"] = cv2.imread(source) if isinstance(source, str) else source
        exec(detect, names)
        return names["boxes"]

    return run


def agreement(found, theirs, frame):
    """Theirs are cut to whole pixels, and are not clipped to the frame."""
    if len(found) != len(theirs):
        return f"{len(found)} faces, and theirs {len(theirs)}"
    clipped = theirs.reshape(-1, 4).clip(0, frame.shape[1::-1] * 2)
    distances = np.abs(found.xyxy[:, None] - clipped).max(axis=2)
    return f"both {len(found)} faces, within {distances.min(axis=0, initial=np.inf).max(initial=0):.1f} px"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--backend", help="ours; the default unless given")
    parser.add_argument("--seconds", type=float, default=3, help="for each figure")
    arguments = parser.parse_args()
    checkout, theirs = arguments.checkout, their_script(arguments.checkout)
    with TemporaryDirectory() as folder:
        model, large = Path(folder, "faces.onnx"), Path(folder, "1080p.jpg")
        import_onnx(checkout / MODEL, model, labels=checkout / LABELS, mean=(127,) * 3, std=(128,) * 3)
        cv2.imwrite(str(large), cv2.resize(cv2.imread(str(arguments.photos[0])), (1920, 1080)))
        with Detector(model, backend=arguments.backend, device="cpu", score=SCORE, iou=IOU) as ours:
            print(f"{cpu_name()}, {cpu_count()} cores; multibox on {ours.backend.name}")
            for photo in (*arguments.photos, large):
                frame = cv2.imread(str(photo))
                for kind, source in (("frame", frame), ("file", str(photo))):
                    calls = [partial(ours, source), partial(theirs, source)]
                    our_ms, their_ms = map(median, take_turns(calls, arguments.seconds))
                    print(
                        f"{photo.name} ({frame.shape[1]}x{frame.shape[0]}), {kind}: {our_ms:.2f} ms, theirs "
                        f"{their_ms:.2f} ms, {their_ms / our_ms:.2f}x; {agreement(ours(source), theirs(source), frame)}"
                    )


if __name__ == "__main__":
    main()
