import pickle
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from multibox import DataError, Detector, DeviceError, ModelError, OptionError, OutputError
from multibox.spec import PriorLevel
from multibox_export.loading import open_model
from multibox_export.onnx_export import export_onnx
from multibox_train.checkpoints import load_checkpoint
from multibox_train.data import Dataset, Sample, load_dataset
from multibox_train.evaluation import evaluate
from multibox_train.models.pyramid import BACKBONE
from multibox_train.models.timm_models import timm_model
from multibox_train.schedule import TimeSchedule, fit_to_deadline, validation_part
from multibox_train.training import train
from support.models import ScriptedBackend, make_spec

QUICK = {"size": (64, 64), "pretrained": False, "device": "cpu"}


@pytest.fixture(scope="module")
def dataset(scenes):
    return load_dataset(scenes)


@pytest.fixture(scope="module")
def few(dataset):
    return Dataset(dataset.train[:9], dataset.val[:2])


def check_learning(dataset, folder, device):
    statuses = []
    final = train(dataset, folder, size=(96, 96), epochs=30, pretrained=False, device=device, report=statuses.append)
    assert final.last.ap50 > 0.6
    assert final.best.ap == max(status.last.ap for status in statuses if status.last)
    export_onnx(folder / "best.safetensors", folder / "best.onnx")
    for name, expected in (("last.safetensors", final.last), ("best.onnx", final.best)):
        assert evaluate(open_model(folder / name, device="cpu"), dataset.val).ap == pytest.approx(expected.ap, abs=1e-3)


def test_ssd_fast_learns_and_its_files_keep_its_accuracy(dataset, tmp_path):
    check_learning(dataset, tmp_path, "cpu")


def test_ssd_fast_learns_on_cuda(real_gpu, dataset, tmp_path):
    check_learning(dataset, tmp_path, "cuda")


@pytest.mark.gpu
def test_ssd300_takes_a_step(few, tmp_path):
    final = train(Dataset(few.train[:2], few.train[:1]), tmp_path, model="ssd300", epochs=1, pretrained=False)
    assert np.isfinite(final.loss)
    assert load_checkpoint(tmp_path / "last.safetensors").spec.prior_count == 8732


@pytest.mark.slow
def test_ssd300_learns_four_real_photos(real_data, tmp_path):
    photos = load_dataset(real_data("pets")).train[::59]
    train(Dataset(photos, photos), tmp_path, model="ssd300", epochs=200)
    export_onnx(tmp_path / "last.safetensors", tmp_path / "model.onnx")
    with Detector(tmp_path / "model.onnx") as detector:
        accuracy = evaluate(detector.backend, photos)
    print(accuracy)
    assert (accuracy.images, accuracy.ap50 >= 0.9) == (4, True)


def test_a_seed_gives_the_same_weights(few, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train(few, tmp_path / name, epochs=2, seed=seed, **QUICK)
    a, b, c = ((tmp_path / name / "last.safetensors").read_bytes() for name in "abc")
    assert a == b != c


@pytest.mark.parametrize(
    ("first_step", "step", "photos", "photo_cost", "surprise"),
    [
        (0.1, 0.1, 80, 0.004, 1),
        (9, 0.03, 400, 0.003, 1),
        (1, 0.03, 300, 0.2, 1),
        (5, 3, 40, 0.15, 1),
        (1, 0.1, 5000, 0.01, 1.8),
    ],
)
def test_a_timed_schedule_uses_its_time_and_no_more(first_step, step, photos, photo_cost, surprise):
    now, progress, training = [0.0], [], 0

    def validate(split, factor=1):
        now[0] += len(split) * photo_cost * factor

    split = [Sample.of(index, [("a", (0, 0, 9, 9))]) for index in range(photos)]
    schedule, count = fit_to_deadline(100, split, validate, clock=lambda: now[0])
    split = validation_part(split, count)
    while schedule.progress < 1:
        now[0] += step if progress else first_step
        training += step
        schedule.stepped()
        if validated := schedule.wants_validation():
            validate(split, surprise)
            schedule.paused(validated=True)
        progress.append(schedule.progress)
    assert validated
    assert 85 < now[0] <= 100
    assert training > 30
    assert progress == sorted(progress)
    assert (len(split) == photos) == (photos * photo_cost < 14)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("CUDA error: out of memory")]
)
def test_out_of_memory_is_a_clear_error(few, tmp_path, monkeypatch, error):
    monkeypatch.setattr(torch.optim.AdamW, "step", Mock(side_effect=error))
    with pytest.raises(DeviceError, match="out of memory"):
        train(few, tmp_path, epochs=1, **QUICK)


def test_true_boxes_are_cut_to_the_picture_as_detections_are(few):
    spec = make_spec(labels=("a",), priors=(PriorLevel(1, 1, (64, 48), ((64, 48),)),))
    whole_picture = ScriptedBackend(spec, scores=np.ones((1, 1), np.float32))
    assert evaluate(whole_picture, [Sample.of(few.val[0].image, [("a", (-50, 0, 400, 120))])]).ap == pytest.approx(1)


def test_an_earlier_run_is_not_replaced(few, tmp_path):
    (tmp_path / "best.safetensors").write_text("precious")
    with pytest.raises(OutputError, match="already holds a run"):
        train(few, tmp_path, epochs=1, **QUICK)
    assert (tmp_path / "best.safetensors").read_text() == "precious"


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 1, "seconds": 9},
        {"size": (100, 100)},
        {"model": "ssd300"},
        {"seconds": 0},
        {"epoch": 3},
        {"batch": 0},
        {"workers": -1},
    ],
)
def test_bad_options_are_refused(few, tmp_path, options):
    with pytest.raises(OptionError):
        train(few, tmp_path, **QUICK | options)
    assert not list(tmp_path.iterdir())


def test_cuda_is_never_replaced_by_the_cpu(no_gpu, few, tmp_path):
    with pytest.raises(DeviceError, match="NVIDIA driver"):
        train(few, tmp_path, device="cuda")


def test_a_box_beyond_its_photo_is_named(few, tmp_path):
    stray = Sample.of(few.train[0].image, [("circle", (500, 5, 600, 50))])
    with pytest.raises(DataError, match=r"train-000\.jpg lies outside"):
        train(Dataset([stray], few.train), tmp_path, epochs=1, **QUICK)


def test_cached_imagenet_weights_need_no_network(tmp_path, monkeypatch):
    weights = timm.create_model(BACKBONE).state_dict()
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=OSError("no route")))
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: str(tmp_path / "model.safetensors"))
    assert torch.equal(timm_model(BACKBONE, pretrained=True).conv_stem.weight, weights["conv_stem.weight"])
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    with pytest.raises(ModelError, match=r"no route.*--no-pretrained"):
        timm_model(BACKBONE, pretrained=True)


def test_loading_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "model.safetensors").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ModelError, match="not a checkpoint"):
        load_checkpoint(tmp_path / "model.safetensors")
    assert not (tmp_path / "ran").exists()


def test_weights_that_do_not_fit_the_spec_are_refused(fast, tmp_path):
    metadata = load_checkpoint(fast.checkpoint).spec.to_metadata()
    safetensors.torch.save_file({"other": torch.zeros(1)}, tmp_path / "model.safetensors", metadata)
    with pytest.raises(ModelError, match="do not fit"):
        load_checkpoint(tmp_path / "model.safetensors")


def test_a_resumed_timed_schedule_goes_on_from_its_progress():
    now = [0.0]
    schedule = TimeSchedule(deadline=100, validation_cost=0, clock=lambda: now[0], progress=0.6)
    for now[0] in range(1, 51):
        schedule.stepped()
    assert schedule.progress == pytest.approx(0.8, abs=0.01)
