"""`multibox import` on checkpoints as users have them, and the torchvision: names."""

import argparse
import json
import os
import pickle
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torchvision.models import detection

from multibox import DataError, MultiboxError
from multibox.model_files import read_checkpoint_spec
from multibox_train.checkpoints import load_checkpoint
from multibox_train.class_names import used
from multibox_train.data import load_dataset
from multibox_train.importers.conversion import convert
from multibox_train.importers.labels import read_labels
from multibox_train.planning import starting_network
from multibox_train.resizing import resized, smaller_specs
from support.recordings import recording


@pytest.fixture(scope="module")
def weights():
    """mb2-ssd-lite at half width, with two classes."""
    return recording("mb2-ssd-lite-half")[0]


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """Imports what it is given, or else the file that is there."""
    monkeypatch.chdir(tmp_path)
    Path("labels.txt").write_text("BACKGROUND\ncat\ndog\n\n")

    def run(stored=None, options=("--labels", "labels.txt", "--size", 300), file="in.pth", **saving):
        if stored is not None:
            torch.save(stored, file, **saving)
        result = cli("import", file, "-o", "out.safetensors", *options)
        assert Path("out.safetensors").exists() == (result.exit_code == 0)
        return result

    return run


def prefixed(weights, prefix):
    return {prefix + key: tensor for key, tensor in weights.items()}


def test_wrappers_give_the_same_checkpoint(run, weights):
    assert "mb2-ssd-lite: 2 class(es), 300x300, mean 127,127,127, std 128,128,128" in run(weights).output
    plain = Path("out.safetensors").read_bytes()
    notes = {"args": argparse.Namespace(data=Path("a"), rate=0.1), "best": np.float64(0.5), "curve": np.arange(3)}
    notes["losses"] = defaultdict(list, box=[0.5])
    optimiser = {"state": {0: {"momentum_buffer": torch.ones(3)}}, "param_groups": [{"lr": 0.1}]}
    safetensors.torch.save_file(weights, "in.safetensors")
    for stored, options in [
        (prefixed(weights, "module."), {}),
        ({"model": prefixed(weights, "module."), "optimizer": optimiser, "epoch": 3, **notes}, {}),
        ({"state_dict": prefixed(weights, "net._orig_mod.")}, {"file": "in.ckpt"}),
        ({key: tensor.double() for key, tensor in sorted(weights.items())}, {"_use_new_zipfile_serialization": False}),
        (None, {"file": "in.safetensors"}),
    ]:
        Path("out.safetensors").unlink()
        assert run(stored, **options).exit_code == 0
        assert Path("out.safetensors").read_bytes() == plain


def test_options_reach_the_spec(run, weights):
    given = "--size", 512, "--mean", "(1, 2,3)", "--std", 4, "--score", 0.3, "--iou", 0.6
    assert run(weights, ("--labels", "labels.txt", *given)).exit_code == 0
    spec = load_checkpoint("out.safetensors").spec
    assert (spec.width, spec.mean, spec.std, spec.labels) == (512, (1, 2, 3), (4, 4, 4), ("cat", "dog"))
    assert (spec.score_threshold, spec.iou_threshold, spec.format_version) == (0.3, 0.6, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--labels labels.txt", "Give --size"),
        ("--size 300", "Give --labels"),
        ("--labels voc --size 300", "names 20 classes and in.pth has 2"),
        ("--labels labels.txt --size 640x352", "only on square inputs"),
        ("--labels labels.txt --size 9999", "from 64 to 4096"),
        ("--labels labels.txt --size 300 --mean 1 --std 0", "--std above 0"),
        ("--labels labels.txt --size 300 --mean nan --std 1", "--mean must be finite"),
        ("--labels labels.txt --size 300 --mean 127", "both --mean and --std"),
        ("--labels labels.txt --size 300 --mean 0.5 --std 0.5", "grey levels"),
        ("--labels labels.txt --size 300 --mean 1,2", "one number, or three"),
        ("--labels labels.txt --size 300 --bgr", "for ONNX files"),
    ],
)
def test_what_the_file_does_not_record_is_asked_for(run, weights, options, message):
    assert message in run(weights, options.split()).stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: {"fc.weight": torch.ones(2, 2)}, "no SSD that multibox knows. multibox imports torchvision's"),
        (lambda weights: [1, 2], "no SSD that multibox knows"),
        (lambda weights: {"model": weights, "ema": dict(weights)}, "several models, under 'model' and 'ema'"),
        (lambda weights: weights | {"neck.weight": torch.ones(2)}, "no place for 'neck.weight'"),
        (lambda weights: weights | {"extras.9.weight": torch.ones(2)}, "tensors in base_net. and extras., not"),
        (lambda weights: weights | {"extras.0.conv.0.weight": torch.ones(2, 3)}, "has the shape [2, 3]"),
        (lambda weights: weights | {"base_net.0.1.bias": torch.full((16,), np.nan)}, "NaN or infinite"),
        (lambda weights: weights | {"classification_headers.5.weight": torch.ones(1).expand(10**12)}, "10,000 classes"),
    ],
)
def test_other_networks_are_refused(run, weights, change, message):
    assert message in run(change(weights)).stderr


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_that_would_run_code_is_refused(run, weights, zipped):
    for stored in (Payload(), {"model": weights, "args": argparse.Namespace(hook=Payload())}, torch.nn.ReLU()):
        message = run(stored, _use_new_zipfile_serialization=zipped).stderr
        assert "which loading it would run" in message
        assert "torch.save(model.state_dict()," in message
    Path("in.pth").write_bytes(pickle.dumps(Payload()))
    assert run().exit_code == 1
    assert not Path("ran").exists()
    pickle.loads(Path("in.pth").read_bytes())
    assert Path("ran").exists()


def test_the_input_is_never_replaced(run, cli, weights, fast):
    safetensors.torch.save_file(weights, "in.safetensors")
    assert "would replace an input" in cli("import", "in.safetensors", "-o", "./in.safetensors").stderr
    assert "multibox checkpoint already" in run(file=fast.checkpoint).stderr
    run(weights)
    assert "needs multibox import first" in cli("inspect", "in.pth").stderr


def test_a_damaged_file_gives_our_own_error(tmp_path):
    rng, path = random.Random(0), tmp_path / "in.pth"
    for zipped in (True, False):
        torch.save(
            {"L2Norm.weight": torch.ones(4), "loc.0.bias": torch.ones(4)}, path, _use_new_zipfile_serialization=zipped
        )
        whole = path.read_bytes()
        for _ in range(150):
            start = rng.randrange(len(whole))
            path.write_bytes(
                whole[:start] + rng.randbytes(rng.randrange(3)) + whole[start + rng.choice((1, 2, 9999)) :]
            )
            with pytest.raises(MultiboxError, match=r"in\.pth"):
                convert(path, "voc")


@pytest.mark.parametrize(
    "text",
    [
        'BACKGROUND\nred car\n猫, "x"=1\n\n',
        '\ufeff__background__\r\n\r\n red car \r\n猫, "x"=1',
        'red car\n猫, "x"=1\n',
        '0 background\n1 red car\n2 猫, "x"=1\n',
        '0: red car\n1: 猫, "x"=1\n',
        'unlabeled\nred car\n猫, "x"=1',
        '1,1,red car\n13,2,猫, "x"=1\n',
        '1,red car\n2,猫, "x"=1\n',
    ],
)
def test_labels_as_people_save_them(text, tmp_path):
    (path := tmp_path / "labels.txt").write_bytes(text.encode())
    assert read_labels(path, 2, Path("model")) == ("red car", '猫, "x"=1')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("BACKGROUND\ncat", "1 classes and model has 2"),
        ("Classes\ncat\ndog", "3 classes"),
        ("cat\ncat", "more than once"),
    ],
)
def test_wrong_labels(text, message, tmp_path):
    (path := tmp_path / "labels.txt").write_text(text)
    with pytest.raises(DataError, match=message):
        read_labels(path, 2, Path("model"))


def test_lists_by_name_and_names_that_start_with_a_number(tmp_path):
    for count, place in (80, 79), (90, 89), (200, 79):
        labels = read_labels("coco", count, Path("model"))
        assert (len(labels), len(used(labels)), labels.index("toothbrush")) == (count, 80, place)
    (path := tmp_path / "labels.txt").write_text("1 euro\n2 euros")
    assert read_labels(path, 2, Path("model")) == ("1 euro", "2 euros")


def test_an_imported_model_fine_tunes_and_resizes(run, cli, weights, scenes):
    Path("labels.txt").write_text("circle\nother\n")
    run(weights, ("--labels", "labels.txt", "--size", 96))
    result = cli("train", scenes, "--init", "out.safetensors", "-o", "run", "--epochs", 1, "--device", "cpu")
    assert "knows 1 of the 3 classes" in result.stderr
    assert "Leave out --model" in cli("train", scenes, "--init", "out.safetensors", "-o", "x", "--model=grid").stderr
    before, after = load_checkpoint("out.safetensors"), load_checkpoint("run/last.safetensors")
    for field in ("architecture", "backbone", "priors", "mean", "clip_priors", "clip_before_nms"):
        assert getattr(after.spec, field) == getattr(before.spec, field)
    assert torch.equal(after.stages[0][0][0].weight, before.stages[0][0][0].weight)
    small = resized(before, smaller_specs(before.spec)[0])
    assert small(torch.zeros((1, 64, 64, 3), dtype=torch.uint8))[0].shape == (1, small.spec.prior_count, 4)


@pytest.fixture
def torch_cache(tmp_path, monkeypatch):
    """Where torchvision keeps SSDLite's COCO weights. Its URL leads to an empty local folder."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    entry = detection.SSDLite320_MobileNet_V3_Large_Weights.COCO_V1.value
    name = entry.url.rpartition("/")[2]
    monkeypatch.setattr(entry, "url", (tmp_path / name).as_uri())
    return tmp_path / "torch" / "hub" / "checkpoints" / name


def test_a_torchvision_name_stands_for_a_checkpoint(run, cli, torch_cache, scenes):
    model, name = detection.ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None), "torchvision:ssdlite320"
    model.head.classification_head.module_list[5][1].bias.data[3] = 9  # COCO's id for a car
    torch_cache.parent.mkdir(parents=True)
    torch.save(model.state_dict(), torch_cache)
    found = json.loads(cli("detect", name, next(scenes.rglob("*.jpg")), "--json").stdout)
    assert [one["label"] for one in found["detections"]] == ["car"]
    labels = json.loads(cli("inspect", name, "--json").stdout)["spec"]["labels"]
    assert (labels[0], labels[11], labels[89], len(set(labels))) == ("person", "unused 12", "toothbrush", 90)
    assert run(file=name, options=()).exit_code == 0
    assert read_checkpoint_spec(Path("out.safetensors")).format_version == 1
    assert cli("verify", name, "out.safetensors").exit_code == 0
    other = starting_network(load_dataset(scenes), {"init": name, "model": "grid", "size": (64, 64)})
    assert torch.equal(next(other.stem_layers()[0].parameters()), next(model.backbone.features.parameters()))
    torch_cache.write_bytes(torch_cache.read_bytes()[:1000])
    assert "Delete it" in cli("inspect", name).stderr


def test_a_download_is_checked(cli, torch_cache, tmp_path):
    assert f"as {torch_cache}" in cli("inspect", "torchvision:ssdlite320").stderr
    (tmp_path / torch_cache.name).write_bytes(b"something else")
    assert "invalid hash" in cli("inspect", "torchvision:ssdlite320").stderr
    assert not any(torch_cache.parent.iterdir())
    assert "Name torchvision:ssd300 or" in cli("inspect", "torchvision:ssd512").stderr
