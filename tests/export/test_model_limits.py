"""Model files that would take all the memory, or lead to other files."""

import io
import json
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
from onnx import TensorProto, helper, numpy_helper

from fuzz import importing, spec
from multibox import Detector, ModelError, ModelSpec
from multibox.model_files import MAX_FILE, onnx_spec
from multibox.onnx_outline import MAX_FIELDS, PARTS
from multibox.spec import MAX_TEXT, METADATA_KEY
from multibox_export.engines import build_engine_file
from multibox_train.architectures import ARCHITECTURES
from multibox_train.checkpoints import load_checkpoint
from multibox_train.run_folder import JOURNAL_KEY, SETTINGS_KEY
from support.cases import noise
from support.foreign_models import tiny_detectnet
from support.formats import FOLDER
from support.models import make_spec
from support.recordings import recording
from support.tampering import tampered_onnx

TINY = FOLDER / "v1" / "tiny.onnx"
LEVEL = {"rows": 1, "columns": 1, "step": [1, 1], "sizes": [[1, 1]]}
MANY_LABELS = tuple(map(str, range(5000)))
CAPPED = """
import resource, sys
from pathlib import Path
import psutil, timm
from multibox import ModelError
from multibox_export.importing import import_model
from multibox_export.loading import open_model
from multibox_train.run_folder import RunFolder

def peak():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024

resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**31,) * 2)
before = peak()
for path in map(Path, sys.argv[1:]):
    try:
        if path.suffix == ".pth":
            import_model(path, "out.safetensors", labels="labels.txt", size=(300, 300))
        else:
            RunFolder(path.parent).read_state() if path.suffix == ".state" else open_model(path)
    except ModelError as error:
        print(peak() - before, error)
"""


def spec_text(**changes):
    return json.dumps(json.loads(make_spec().to_metadata()[METADATA_KEY]) | changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: spec_text(labels=["a"] * 10_001), "10,001 classes, and the limit is 10,000"),
        (lambda: spec_text(labels=["a" * 1001]), "1,001 characters in a name"),
        (lambda: spec_text(backbone="a" * 1001), "1,001 characters in a name"),
        (lambda: spec_text(width=4097), "<= 4096"),
        (lambda: spec_text(priors=[LEVEL | {"rows": 4096, "columns": 4096}]), "16,777,216 priors"),
        (lambda: spec_text(priors=[], corner_count=2**23, labels=["a"] * 17), "priors times classes"),
        (lambda: spec_text(priors=[LEVEL] * 65), "<= 64"),
        (lambda: spec_text(priors=[LEVEL | {"sizes": [[1, 1]] * 1025}]), "<= 1024"),
        (lambda: spec_text(priors=[LEVEL | {"step": [1e300, 1]}]), "step"),
        (lambda: spec_text() + " " * MAX_TEXT, "longer than the limit"),
        (lambda: '{"a":' + "[" * 10**6, "damaged"),
    ],
)
def test_a_spec_past_a_limit_is_refused(text, message):
    with pytest.raises(ModelError, match=message):
        ModelSpec.from_metadata({METADATA_KEY: text()}, Path("model"))


def write_hollow(path, spec, **notes):
    path.write_bytes(safetensors.numpy.save({}, spec.to_metadata() | notes))


def write_bomb(path):
    with (
        zipfile.ZipFile(io.BytesIO(importing.pth_files()[0])) as whole,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name in whole.namelist():
            archive.writestr(name, whole.read(name) + bytes(2**26 * name.endswith("data.pkl")))


def write_repeating(path):
    """Every tensor is one number, with strides of 0, and the head has 5,000 classes."""
    weights = {}
    for key, tensor in recording("mb2-ssd-lite-half")[0].items():
        shape = list(tensor.shape)
        if key.startswith(("classification_headers.5.", *(f"classification_headers.{n}.3." for n in range(5)))):
            shape[0] = 6 * (1 + len(MANY_LABELS))
        weights[key] = torch.ones(()).expand(shape)
    torch.save(weights, path)
    path.with_name("labels.txt").write_text("\n".join(f"class {label}" for label in MANY_LABELS))


def write_sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_small_file_cannot_ask_for_much_memory(tmp_path):
    wide, grid = ARCHITECTURES["ssd512"].make_spec(MANY_LABELS), ARCHITECTURES["grid"].make_spec(("a",))
    write_hollow(tmp_path / "classes.safetensors", wide)
    giant = grid.changed(backbone="convnext_xxlarge", width=4096, height=4096)
    cells = ARCHITECTURES["grid"].make_spec(("a",), (4096, 4096)).priors
    write_hollow(tmp_path / "backbone.safetensors", giant.changed(priors=cells))
    settings = (FOLDER / "v1" / "run.settings.json").read_text()
    write_hollow(tmp_path / "resume.state", wide, **{SETTINGS_KEY: settings, JOURNAL_KEY: "{}"})
    write_bomb(tmp_path / "bomb.pth")
    write_repeating(tmp_path / "repeating.pth")
    write_sparse(tmp_path / "huge.onnx", MAX_FILE + 1)
    (tmp_path / "fields.onnx").write_bytes(b"\x72\x00" * 10 * MAX_FIELDS)
    (tmp_path / "a.engine").write_bytes(b"plan")
    write_sparse(tmp_path / "a.engine.json", MAX_FILE)
    expected = {
        "classes.safetensors": "weights, and the file only",
        "backbone.safetensors": "weights, and the file only",
        "resume.state": "weights, and the file only",
        "bomb.pth": "would unpack to",
        "repeating.pth": "more numbers than the file has bytes",
        "huge.onnx": "the limit is 2,147,483,648",
        "fields.onnx": "more than 500,000 fields",
        "a.engine": "the limit is 16,777,216",
    }
    output = subprocess.check_output([sys.executable, "-c", CAPPED, *expected], cwd=tmp_path, text=True, timeout=600)
    for line, (name, message) in zip(output.splitlines(), expected.items(), strict=True):
        assert name in line
        assert message in line
        assert int(line.split()[0]) < 250, "megabytes"


@pytest.mark.parametrize("changes", [{"priors": (), "corner_count": 16}, {"width": 128, "height": 32}])
def test_a_checkpoints_priors_are_on_its_networks_maps(tmp_path, changes):
    write_hollow(
        path := tmp_path / "a.safetensors", ARCHITECTURES["grid"].make_spec(("a",), (64, 64)).changed(**changes)
    )
    with pytest.raises(ModelError, match="cannot be built here"):
        load_checkpoint(path)


def routes(descriptor, seen=()):
    """Each way through onnx.proto to a tensor, as its fields. A kind may come twice, as a subgraph's do."""
    if descriptor is TensorProto.DESCRIPTOR:
        yield ()
    elif seen.count(descriptor) < 2:
        for field in descriptor.fields:
            if field.message_type:
                yield from ((field, *rest) for rest in routes(field.message_type, (*seen, descriptor)))


def test_weights_in_another_file_are_refused_wherever_onnx_allows_a_tensor():
    every = list(routes(onnx.ModelProto.DESCRIPTOR))
    assert {field.containing_type.name.removesuffix("Proto") for route in every for field in route} < set(PARTS)
    for route in every:
        part = model = onnx.load(TINY)
        for field in route:
            inner = getattr(part, field.name)
            part = inner.add() if hasattr(inner, "add") else inner
        part.external_data.add(key="location", value="secret")
        with pytest.raises(ModelError, match="weights in another file"):
            onnx_spec(model.SerializeToString(), TINY)


def with_external_constant(model):
    mean = model.graph.initializer.pop(0)
    onnx.external_data_helper.set_external_data(mean, "secret")
    mean.ClearField("raw_data")
    model.graph.node.insert(0, helper.make_node("Constant", [], ["mean"], value=mean))


def with_context(model):
    node = helper.make_node("EPContext", [], ["a"], domain="com.microsoft", embed_mode=0, ep_cache_context="secret")
    model.functions.append(helper.make_function("ours", "f", [], ["a"], [node], []))


@pytest.mark.parametrize(("tamper", "message"), [(with_external_constant, "another file"), (with_context, "EPContext")])
def test_no_backend_is_given_a_graph_that_names_a_file(standin, tmp_path, tamper, message):
    path = tampered_onnx(TINY, tmp_path / "a.onnx", tamper)
    for backend in ("onnxruntime", "openvino", "tensorrt"):
        with pytest.raises(ModelError, match=message):
            Detector(path, backend=backend)
    with pytest.raises(ModelError, match=message):
        build_engine_file(path, tmp_path / "a.engine")


def test_import_runs_no_node_that_names_a_file(tmp_path):
    with_context(model := tiny_detectnet())
    model.functions.append(helper.make_function("com.microsoft", "EPContext", [], [], [], []))  # so it seems its own
    with pytest.raises(ModelError, match="EPContext node, which can read other files"):
        importing.read_onnx(tmp_path, model.SerializeToString())


@pytest.mark.parametrize("name", [b"ssd", b"weights", b"input_0", b"features"])
def test_import_refuses_a_name_that_is_not_text(tmp_path, name):
    with pytest.raises(ModelError, match="not text"):
        importing.read_onnx(tmp_path, tiny_detectnet().SerializeToString().replace(name, name[:-1] + b"\xef"))


def test_a_field_number_that_protobuf_would_cut_short_is_refused():
    with pytest.raises(ModelError, match="not in protobuf's format"):
        onnx_spec(TINY.read_bytes() + b"\xba\x80\x80\x80\x10\x00", TINY)  # the graph's key, plus 2**32


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_graph_that_gives_other_shapes_than_it_declares_is_refused(tmp_path, backend):
    def halve(model):
        model.graph.initializer[4].CopyFrom(numpy_helper.from_array(np.int64([-1, 768, 4]), "shape"))

    with pytest.raises(ModelError, match=r"a\.onnx"):
        Detector(tampered_onnx(TINY, tmp_path / "a.onnx", halve), backend=backend, device="cpu")(noise(9, 9, 3))


@pytest.mark.parametrize(
    ("reader", "count"),
    [
        *((spec.READERS[name], 300) for name in ("spec", "facts", "outline")),
        *((spec.READERS[name], 40) for name in ("onnxruntime", "openvino", "checkpoint")),
        *((importing.READERS[name], 100) for name in ("labels", "onnx", "pickle")),
        (importing.READERS["tensors"], 10),
    ],
)
def test_a_changed_file_is_used_or_refused_in_our_words(tmp_path, reader, count):
    rng, seeds = random.Random(0), reader.seeds()
    assert reader.accepts(tmp_path, seeds[0]) == (reader.read is not importing.read_pickle)
    assert not all([reader.accepts(tmp_path, reader.changed(rng.choice(seeds), rng)) for _ in range(count)])  # noqa: C419
