"""Coverage-guided fuzzing of `multibox import`. It refuses a file in our own words, or writes a model that runs.

Usage, with atheris installed: PYTHONPATH=tests python -m fuzz.importing KIND CORPUS_FOLDER -max_total_time=60

KIND is a key of `READERS`; the rest is as in `fuzz.spec`.
"""

import io
import json
import zipfile
from functools import cache

from fuzz.spec import Reader, detect, main, put

LISTS = [b"BACKGROUND\ncat\ndog\n", b"0 ???\r\n1: cat\r\n2, N/A\r\n", "1. 猫\n2. dog".encode("utf-16")]
TYPES = "float32", "float16", "bfloat16", "float8_e5m2", "int64", "complex64"


def read_labels(folder, case):
    from multibox_train.importers import labels
    from support.models import make_spec

    spec = make_spec(labels=labels.read_labels(put(folder / "labels.txt", case), 2, folder))
    assert type(spec).from_metadata(spec.to_metadata(), folder).labels == spec.labels


def imported(file, suffix, **options):
    from multibox import ModelError
    from multibox_export.importing import import_model
    from multibox_export.loading import open_model

    (out := file.with_name("out" + suffix)).unlink(missing_ok=True)
    import_model(file, out, labels=put(file.with_name("labels.txt"), LISTS[0]), **options)
    try:
        detect(open_model(out, device="cpu", threads=1))
    except ModelError as error:
        raise AssertionError("import wrote a file that does not open") from error


def read_onnx(folder, case):
    imported(put(folder / "in.onnx", case), ".onnx", mean=(127, 127, 127), std=(128, 128, 128))


def onnx_files():
    from support.foreign_models import tiny_detectnet

    return [tiny_detectnet().SerializeToString()]


def read_pth(folder, case):
    imported(put(folder / "in.pth", case), ".safetensors", size=(64, 64))


@cache
def pth_files():
    """In torch's zipped format, and in its older one."""
    import torch

    weights = {"L2Norm.weight": torch.ones(4), "loc.0.bias": torch.ones(4), "conf.0.bias": torch.ones(1).expand(3)}
    files = [io.BytesIO(), io.BytesIO()]
    for file, zipped in zip(files, (True, False), strict=True):
        torch.save({"model": weights, "epoch": 3}, file, _use_new_zipfile_serialization=zipped)
    return [file.getvalue() for file in files]


def read_pickle(folder, case):
    """The input is the pickle inside an archive that is otherwise whole."""
    with zipfile.ZipFile(io.BytesIO(pth_files()[0])) as whole, zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in whole.namelist():
            archive.writestr(name, case if name.endswith("data.pkl") else whole.read(name))
    read_pth(folder, file.getvalue())


def pickles():
    return [zipfile.ZipFile(io.BytesIO(pth_files()[0])).read("archive/data.pkl")]


@cache
def whole_weights():
    from support.recordings import recording

    return recording("mb2-ssd-lite-half")[0]


def read_changes(folder, case):
    """The input lists tensors, as [key, shape, type], that join or replace those of a whole checkpoint."""
    import torch

    try:
        changes = {
            str(key): torch.ones(()).to(getattr(torch, TYPES[kind])).expand(shape)
            for key, shape, kind in json.loads(case)
        }
        torch.save(whole_weights() | changes, file := io.BytesIO())
    except (ValueError, TypeError, IndexError, RuntimeError, RecursionError):
        return
    read_pth(folder, file.getvalue())


def changes():
    keys = [key for key in whole_weights() if key.startswith(("base_net.0.1.bias", "classification_headers.5."))]
    return [json.dumps([[key, whole_weights()[key].shape, kind] for key in keys]).encode() for kind in range(4)]


READERS = {
    "labels": Reader(read_labels, lambda: LISTS, "multibox_train.importers.labels", is_text=True),
    "onnx": Reader(read_onnx, onnx_files, "multibox_export.importing"),
    "pth": Reader(read_pth, pth_files, "multibox_train.checkpoints"),
    "pickle": Reader(read_pickle, pickles, "multibox_train.checkpoints"),
    "tensors": Reader(read_changes, changes, "multibox_train.checkpoints", is_text=True),
}

if __name__ == "__main__":
    main(READERS)
