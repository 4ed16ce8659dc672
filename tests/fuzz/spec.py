"""Coverage-guided fuzzing of our model files. Whatever one holds, it runs or gives one of our own errors.

Usage, with atheris installed: PYTHONPATH=tests python -m fuzz.spec KIND CORPUS_FOLDER -max_total_time=60 -timeout=20

KIND is a key of `READERS`. A failing input is saved as crash-HASH in the current folder; name it in place of the
corpus to run it again.
"""

import importlib
import logging
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fuzz.labels import mutated

STORED = sorted((Path(__file__).parents[1] / "fixtures" / "formats").glob("v*"))
MAX_RUN_SCORES = 2**18  # a larger spec is only read


class Reader(NamedTuple):
    """`read` takes a scratch folder and an input. `module` is where it starts, and text is also changed by words."""

    read: Callable[[Path, bytes], object]
    seeds: Callable[[], list[bytes]]
    module: str
    is_text: bool = False

    def accepts(self, folder, case):
        from multibox import MultiboxError

        try:
            self.read(folder, case)
        except MultiboxError:
            return False
        return True

    def changed(self, case, rng):
        if self.is_text:
            return mutated(b" " + case, rng)[1:]
        start = rng.randrange(len(case) + 1)
        return case[:start] + rng.randbytes(1) + case[start + 1 :]


def put(path, content):
    path.unlink(missing_ok=True)  # writing over a file waits for the disk
    path.write_bytes(content)
    return path


def stored(name):
    return lambda: [(folder / name).read_bytes() for folder in STORED]


def detect(backend):
    import numpy as np

    from multibox import Detector, draw

    frame = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8)
    with Detector(backend) as detector:
        found = detector(frame)
    assert ((found.xyxy >= 0) & (found.xyxy <= (50, 30, 50, 30))).all(), found
    draw(frame, found)


def use_spec(spec):
    import numpy as np

    from support.models import ScriptedBackend

    assert type(spec).from_metadata(spec.to_metadata(), Path()) == spec.changed()
    if spec.prior_count * len(spec.labels) <= MAX_RUN_SCORES:
        rng, (_, offsets, scores) = np.random.default_rng(0), spec.tensor_shapes.values()
        detect(ScriptedBackend(spec, rng.standard_normal(offsets, np.float32), rng.random(scores, np.float32)))


def read_spec(folder, case):
    from multibox.spec import METADATA_KEY, ModelSpec

    use_spec(ModelSpec.from_metadata({METADATA_KEY: case.decode(errors="replace")}, folder))


def read_facts(folder, case):
    from multibox.backends.tensorrt.engine_file import read_engine

    put(folder / "a.engine.json", case)
    use_spec(read_engine(put(folder / "a.engine", b"plan")).facts.spec)


def read_outline(folder, case):
    """What we accept is what protobuf itself reads."""
    from onnx import NodeProto, TensorProto

    from multibox.model_files import FILE_OPERATORS, parse_onnx
    from multibox_export.onnx_import.reading import _parts

    model, spec = parse_onnx(case, folder)
    assert not any(tensor.external_data for tensor in _parts(model, TensorProto))
    assert not any(node.op_type in FILE_OPERATORS for node in _parts(model, NodeProto))
    assert {value.name for value in (*model.graph.input, *model.graph.output)} == set(spec.tensor_shapes)


def running_on(backend):
    def read(folder, case):
        from multibox.backends.selection import open_backend

        detect(open_backend(put(folder / "a.onnx", case), backend, "cpu", 1))

    return read


def read_checkpoint(folder, case):
    """The input is the spec of a checkpoint whose weights stay as they are."""
    import safetensors.torch

    from multibox.spec import METADATA_KEY
    from multibox_export.loading import open_model
    from support.formats import unpacked

    if not (folder / "grid.safetensors").exists():
        unpacked(STORED[0] / "grid.safetensors.xz", folder)
    weights = safetensors.torch.load_file(folder / "grid.safetensors")
    content = safetensors.torch.save(weights, {METADATA_KEY: case.decode(errors="replace")})
    detect(open_model(put(folder / "a.safetensors", content), device="cpu"))


def checkpoint_specs():
    from multibox.spec import METADATA_KEY
    from multibox_train.models.grid import make_spec

    return [make_spec(("a", "b"), (96, 64)).to_metadata()[METADATA_KEY].encode()]


READERS = {
    "spec": Reader(read_spec, stored("spec.json"), "multibox", is_text=True),
    "facts": Reader(read_facts, stored("tiny.engine.json"), "multibox.backends.tensorrt.engine_file", is_text=True),
    "outline": Reader(read_outline, stored("tiny.onnx"), "multibox.model_files"),
    "onnxruntime": Reader(running_on("onnxruntime"), stored("tiny.onnx"), "multibox"),
    "openvino": Reader(running_on("openvino"), stored("tiny.onnx"), "multibox"),
    "checkpoint": Reader(read_checkpoint, checkpoint_specs, "multibox_train.checkpoints", is_text=True),
}


def main(readers):
    import atheris

    reader = readers[sys.argv.pop(1)]
    with atheris.instrument_imports(include=["multibox", "multibox_train", "multibox_export"]):
        importlib.import_module(reader.module)

    def mutate(case, max_size, seed):
        rng = random.Random(seed)
        return reader.changed(case, rng)[:max_size] if rng.random() < 0.5 else atheris.Mutate(case, max_size)

    logging.disable()
    if not (corpus := Path(sys.argv[1])).is_file():
        corpus.mkdir(exist_ok=True)
        for index, seed in enumerate(reader.seeds()):
            put(corpus / f"seed-{index}", seed)
    with tempfile.TemporaryDirectory() as scratch:
        atheris.Setup(sys.argv, lambda case: reader.accepts(Path(scratch), case), custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main(READERS)
