"""What a stored file gives. The same code records the answers in fixtures/formats, and checks them."""

import lzma
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from multibox import Detector, ModelSpec
from multibox.backends.tensorrt.engine_file import read_engine
from multibox.priors import make_priors
from multibox.spec import METADATA_KEY
from multibox_export.loading import open_model
from support.recordings import seeded_image

FOLDER = Path(__file__).parents[1] / "fixtures" / "formats"
SAMPLES = 8


def unpacked(path, folder):
    if path.suffix != ".xz":
        return path
    (folder / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    return folder / path.stem


def network_input(spec):
    return np.ascontiguousarray(seeded_image(max(spec.width, spec.height))[None, : spec.height, : spec.width])


def sampled(rows):
    """Ever closer together, since the coarse maps come last and have few priors."""
    return rows[-np.geomspace(1, len(rows), SAMPLES).astype(int)].astype(float).round(5).tolist()


def answers(path, backend=None):
    if path.suffix == ".engine":
        return {"facts": msgspec.to_builtins(read_engine(path).facts)}
    if path.suffix == ".json":
        return _described(ModelSpec.from_metadata({METADATA_KEY: path.read_text(encoding="utf-8")}, path))
    with Detector(open_model(path, backend, "cpu", 1), score=0) as detector:
        offsets, scores = detector.backend.infer(network_input(detector.spec))
        found = detector(seeded_image(200)[:150])
        best = [*found.xyxy[0].tolist(), float(found.confidence[0]), int(found.class_id[0])]
        return _described(detector.spec) | {"offsets": sampled(offsets[0]), "scores": sampled(scores[0]), "best": best}


def _described(spec):
    fields = msgspec.to_builtins(spec)
    return {"spec": fields | {"priors": len(spec.priors)}, "priors": sampled(make_priors(spec))}


def recorded_photos(folder):
    """Files that begin as three formats do. The stored model of version 4 trained on two, and held out the last."""
    starts = {"a.jpg": b"\xff\xd8\xff", "b.ppm": b"P6 80 80 255\n", "c.png": b"\x89PNG"}
    for name, start in starts.items():
        (folder / name).write_bytes(start + bytes(index % 251 for index in range(80 * 80 * 3)))
    return [folder / name for name in starts]


def run_data(folder):
    """The data set of the stored run."""
    from multibox_train.data import load_dataset

    for split, count in ("train", 4), ("val", 2):
        (folder / split).mkdir(parents=True)
        rows = ["filename,width,height,class,xmin,ymin,xmax,ymax"]
        for number in range(count):
            Image.fromarray(np.roll(seeded_image(80), 9 * number + count, 1)).save(
                folder / split / f"{split}{number}.png"
            )
            rows.append(f"{split}{number}.png,80,80,{('cat', 'dog')[number % 2]},{5 + number},10,50,{60 + number}")
        (folder / f"{split}_labels.csv").write_text("\n".join(rows))
    return load_dataset(folder)
