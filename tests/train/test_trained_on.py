"""On data with no split, a model is never judged by the photos that it learnt from."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from multibox.images import write_image
from multibox.model_files import read_checkpoint_spec
from multibox_export import lossy_export
from multibox_export.onnx_export import export_onnx
from multibox_tools import optimization
from multibox_train.checkpoints import load_checkpoint
from multibox_train.data import load_dataset, load_evaluation_split, trained_on
from multibox_train.data.separation import hold_out
from multibox_train.data.trained_on import fair_to, unseen, with_record
from multibox_train.resizing import fine_tuned
from multibox_train.training import train
from support.models import make_spec

QUICK = {"size": (64, 64), "pretrained": False, "device": "cpu"}


def unsplit(folder, numbers, prefix=""):
    """A photo's pixels depend only on its number."""
    rows = ["filename,class,xmin,ymin,xmax,ymax"]
    for number in numbers:
        write_image(folder / f"{prefix}{number}.png", np.random.default_rng(number).integers(0, 256, (48, 64, 3), "u1"))
        rows.append(f"{prefix}{number}.png,cat,8,8,40,40")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


def numbers(split):
    return {int(sample.image.stem.rpartition("-")[2]) for sample in split}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A run on 20 photos. `grown` has those under other names, and 20 more."""
    folder = tmp_path_factory.mktemp("first")
    data, grown = unsplit(folder / "data", range(20)), unsplit(folder / "grown", range(40), "photo-")
    train(dataset := load_dataset(data), folder / "run", epochs=1, **QUICK)
    model, seen = folder / "run" / "best.safetensors", numbers(dataset.train)
    assert numbers(load_dataset(grown).val) & seen
    return SimpleNamespace(data=data, grown=grown, model=model, spec=read_checkpoint_spec(model), seen=seen)


def test_eval_scores_only_what_training_held_out_in_every_form_of_the_model(first, cli, tmp_path):
    export_onnx(first.model, tmp_path / "model.onnx")
    for model in (first.model, tmp_path / "model.onnx"):
        result = cli("eval", model, first.data, "--json")
        assert json.loads(result.stdout)["images"] == 4
        assert "the 4 of its 20 photos that the model has no record of training on" in result.stderr
        assert "16 photos" in cli("inspect", model).stdout
    assert json.loads(cli("eval", first.model, first.data, "--json", "--all").stdout)["images"] == 20


def test_added_photos_are_scored_and_renamed_ones_are_known(first):
    for data in (first.grown, first.grown / "labels.csv"):
        assert numbers(load_evaluation_split(data, model=first.spec)) == set(range(40)) - first.seen


def test_a_folder_of_other_photos_under_the_same_names_is_scored_whole(first, tmp_path, caplog):
    unsplit(tmp_path, range(20))
    for number in range(20):
        shutil.copy(first.grown / f"photo-{20 + number}.png", tmp_path / f"{number}.png")
    assert len(load_evaluation_split(tmp_path, model=first.spec)) == 20
    assert "using all 20 photos, any that were trained on too" in caplog.text  # they could be edited copies


def test_where_every_photo_was_trained_on_they_are_used_with_a_notice(first, tmp_path, caplog):
    data = unsplit(tmp_path, first.seen)
    assert len(load_evaluation_split(data, model=first.spec)) == 16
    assert fair_to(first.spec, dataset := load_dataset(data)) is dataset
    assert caplog.text.count("says nothing about new ones") == 2


def test_a_split_that_the_user_made_is_respected_and_starts_no_record(first, tmp_path):
    unsplit(tmp_path / "train", range(30, 35))
    unsplit(tmp_path / "val", range(20))
    assert len(load_evaluation_split(tmp_path, model=first.spec)) == 20
    assert fair_to(first.spec, dataset := load_dataset(tmp_path)) is dataset
    assert with_record(make_spec(), dataset, None) == make_spec()
    assert not unseen(with_record(make_spec(), dataset, first.spec), dataset.train)


def test_fine_tuning_on_grown_data_holds_out_unseen_photos_and_resumes(first, tmp_path):
    def stop(status):
        if status.validated:
            raise KeyboardInterrupt

    dataset, options = load_dataset(first.grown), {"init": first.model, "epochs": 2, "device": "cpu"}
    whole = train(dataset, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train(dataset, tmp_path / "parts", report=stop, **options)
    train(dataset, tmp_path / "parts", resume=True, device="cpu")
    one, other = (load_checkpoint(tmp_path / run / "last.safetensors") for run in ("whole", "parts"))
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)
    held = numbers(load_evaluation_split(first.grown, model=one.spec))
    assert (len(held), held & first.seen) == (8, set())
    assert numbers(fair_to(one.spec, dataset).val) == held
    assert train(dataset, tmp_path / "whole", resume=True, device="cpu").last == whole.last


def test_optimize_and_lossy_exports_judge_by_unseen_photos(first, tmp_path, monkeypatch):
    def give_up(labels, split):
        raise InterruptedError(numbers(split))

    monkeypatch.setattr(optimization, "check_labels", give_up)
    monkeypatch.setattr(lossy_export, "unmeasured_classes", give_up)
    dataset, out = load_dataset(first.grown), tmp_path / "model.onnx"
    for work in (
        lambda: optimization.optimize(first.model, dataset, out),
        lambda: lossy_export.export_lossy(first.model, out, "fp16", dataset),
    ):
        with pytest.raises(InterruptedError) as judged:
            work()
        assert (len(judged.value.args[0]), judged.value.args[0] & first.seen) == (8, set())


def test_optimizes_fine_tune_adds_its_photos_to_the_record(first):
    dataset = fair_to(first.spec, load_dataset(first.grown))
    tuned = fine_tuned(load_checkpoint(first.model), dataset, 0.1, "cpu")
    assert unseen(tuned.spec, dataset.train + dataset.val) == dataset.val


@pytest.mark.parametrize(("added", "learnt"), [(0, 0), (1, 1), (5, 4), (10, 8)])
def test_four_fifths_of_the_added_photos_are_learnt_from(first, tmp_path, caplog, added, learnt):
    dataset = load_dataset(unsplit(tmp_path, range(20 + added), "renamed-"))
    fair = fair_to(first.spec, dataset)
    assert numbers(fair.train) & set(range(20)) == first.seen
    assert (len(fair.train), len(fair.val)) == (16 + learnt, 4 + added - learnt)
    assert (f"{len(fair.train)} are for training and {len(fair.val)} for" in caplog.text) == (fair != dataset)


def test_whichever_photos_come_or_go_a_resumed_run_gets_the_split_that_it_began_with(first):
    photos, rng = load_dataset(first.grown), np.random.default_rng(0)
    for _ in range(300):
        dataset = hold_out(list(rng.choice(photos.train + photos.val, rng.integers(2, 9), replace=False)))
        begun = fair_to(first.spec, dataset)
        assert begun.train
        assert begun.val
        assert fair_to(with_record(first.spec, begun, first.spec), dataset) == begun


def test_eval_needs_one_of_the_models_classes_among_the_new_photos(first, tmp_path, caplog):
    labels = unsplit(tmp_path, [*first.seen, 30]) / "labels.csv"
    labels.write_text(labels.read_text().replace("30.png,cat", "30.png,dog"))
    assert len(load_evaluation_split(tmp_path, model=first.spec)) == 17
    assert "says nothing about new ones" in caplog.text


@pytest.mark.parametrize("suffix", [".bmp", ".tif", ".ppm", ".png"])
def test_a_small_part_on_a_plain_background_tells_photos_apart(tmp_path, suffix):
    for place in range(20):
        pixels = np.zeros((480, 640, 3), np.uint8)
        pixels[20 * place : 20 * place + 8, 100:108] = 200
        write_image(tmp_path / f"{place}{suffix}", pixels)
    assert len(set(map(trained_on.fingerprint, tmp_path.iterdir()))) == 20


def test_a_new_photo_and_its_copy_stay_on_one_side(first, tmp_path):
    data = unsplit(tmp_path, range(40))
    for number in range(20, 30):
        shutil.copy(data / f"{number}.png", data / f"{number + 10}.png")
    fair = fair_to(first.spec, load_dataset(data))
    train_files, val_files = ({sample.image.read_bytes() for sample in split} for split in (fair.train, fair.val))
    assert val_files
    assert not train_files & val_files


def test_photos_that_share_a_fingerprint_do_not_move_the_split(first, monkeypatch):
    monkeypatch.setattr(trained_on, "fingerprint", lambda path: f"{int(path.stem) // 2:08}")
    dataset = load_dataset(first.data)
    assert fair_to(with_record(make_spec(), dataset, None), dataset) is dataset


def test_past_the_limit_there_is_no_record_rather_than_part_of_one(first, monkeypatch):
    monkeypatch.setattr(trained_on, "MAX_RECORDED", 20)
    dataset = load_dataset(first.grown)
    assert not with_record(first.spec, dataset, first.spec).trained_on
