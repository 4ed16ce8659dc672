"""Files that earlier releases wrote still open, and give the answers recorded then. Later ones are refused by name."""

import json
import shutil

import numpy as np
import onnx
import pytest
import safetensors.numpy
from msgspec.structs import replace
from safetensors import safe_open

from multibox import ModelError
from multibox.devices import cpu_has_vnni
from multibox.model_files import read_onnx_spec
from multibox.spec import METADATA_KEY, NEWEST_VERSION
from multibox_train.architectures import ARCHITECTURES
from multibox_train.data import Sample
from multibox_train.data.trained_on import fingerprint, unseen
from multibox_train.run_folder import JOURNAL_KEY, SETTINGS_KEY, RunFolder
from multibox_train.training import train
from support.formats import FOLDER, answers, recorded_photos, run_data, unpacked

RECORDED = {
    f"{path.parent.name}/{name}": given
    for path in sorted(FOLDER.glob("*/answers.json"))
    for name, given in json.loads(path.read_text()).items()
}
TOLERANCES = {"priors": 1e-4, "offsets": 2e-3, "scores": 5e-4, "best": 0.05}
NEWER = json.dumps({"format_version": NEWEST_VERSION + 1, "novelty": 1})


def assert_holds(found, recorded):
    """A later release may add fields."""
    for key, value in recorded.items():
        if key in TOLERANCES and isinstance(value, list) and "spec" in recorded:
            np.testing.assert_allclose(found[key], value, atol=TOLERANCES[key], err_msg=key)
        elif isinstance(value, dict):
            assert_holds(found[key], value)
        else:
            assert json.loads(json.dumps(found[key])) == value, key


@pytest.mark.parametrize("name", RECORDED)
def test_a_stored_file_gives_its_recorded_answers(name, tmp_path):
    path = unpacked(FOLDER / name, tmp_path)
    backends = ["onnxruntime", "openvino"] if path.suffix == ".onnx" else [None]
    if path.suffix == ".onnx" and RECORDED[name]["spec"].get("precision") == "int8-tensorrt" and not cpu_has_vnni():
        with pytest.raises(ModelError, match="would saturate"):
            answers(path, backends.pop())
    for backend in backends:
        assert_holds(answers(path, backend), RECORDED[name])
    shutil.rmtree(tmp_path)  # VGG takes 100 MB


def test_every_architecture_and_version_is_stored():
    checkpoints = [given["spec"] for name, given in RECORDED.items() if ".safetensors" in name]
    assert {spec["architecture"] for spec in checkpoints} == set(ARCHITECTURES)
    for name in ("spec.json", "tiny.onnx"):
        versions = range(1, NEWEST_VERSION + 1)
        assert [RECORDED[f"v{version}/{name}"]["spec"]["format_version"] for version in versions] == list(versions)


def test_a_stored_model_still_knows_its_training_photos(tmp_path):
    photos = [Sample.of(path, []) for path in recorded_photos(tmp_path)]
    spec = read_onnx_spec(FOLDER / "v4" / "tiny.onnx")
    assert unseen(spec, photos) == photos[2:]
    assert spec.held_out == fingerprint(photos[2].image)


@pytest.fixture
def run(tmp_path):
    (folder := RunFolder(tmp_path / "run")).path.mkdir()
    unpacked(FOLDER / "v1" / "run.resume.state.xz", tmp_path).rename(folder.state)
    return folder


def test_a_stored_run_resumes(run, tmp_path):
    assert run.read_state().journal.steps == 1
    steps = []
    train(run_data(tmp_path / "data"), run.path, resume=True, device="cpu", report=steps.append)
    assert (len(steps), run.finished) == (5, True)
    stored = json.loads((FOLDER / "v1" / "run.settings.json").read_text())
    assert_holds(json.loads(run.settings.read_text()), stored)


def with_metadata(path, changes):
    with safe_open(path, "numpy") as stored:
        metadata = stored.metadata()
    path.write_bytes(safetensors.numpy.save({}, metadata | changes))


@pytest.mark.parametrize(
    "changes", [{METADATA_KEY: NEWER, JOURNAL_KEY: "[]"}, {SETTINGS_KEY: NEWER, JOURNAL_KEY: "[]"}]
)
def test_a_newer_run_is_refused_by_its_version(run, changes):
    with_metadata(run.state, changes)
    for reading in (run.read_state, run.check_unused):
        with pytest.raises(ModelError, match=rf"resume\.state has format version {NEWEST_VERSION + 1}.*Upgrade"):
            reading()


@pytest.mark.parametrize(
    ("part", "change"),
    [
        *(("settings", change) for change in ({"train_photos": 0}, {"seed": -1}, {"model": "grid"})),
        *(("journal", change) for change in ({"steps": -5}, {"rows": [{}]})),
    ],
)
def test_a_run_with_impossible_notes_is_refused(run, part, change):
    state = run.read_state()
    run.write_state(state._replace(**{part: replace(getattr(state, part), **change)}))
    with pytest.raises(ModelError, match=r"resume\.state is damaged"):
        run.read_state()


@pytest.mark.parametrize("name", ["grid.safetensors", "tiny.onnx", "tiny.engine"])
def test_a_newer_model_is_refused_by_its_version(cli, tmp_path, name):
    with_metadata(unpacked(FOLDER / "v1" / "grid.safetensors.xz", tmp_path), {METADATA_KEY: NEWER})
    onnx.helper.set_model_props(model := onnx.load(FOLDER / "v1" / "tiny.onnx"), {METADATA_KEY: NEWER})
    onnx.save(model, tmp_path / "tiny.onnx")
    (tmp_path / "tiny.engine").write_bytes(b"plan")
    (tmp_path / "tiny.engine.json").write_text(NEWER)
    for command in (("inspect", tmp_path / name), ("bench", tmp_path / name)):
        assert f"has format version {NEWEST_VERSION + 1}, and this multibox reads up to" in cli(*command).stderr
