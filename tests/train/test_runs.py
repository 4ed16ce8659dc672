"""A run's folder, resuming it, fine-tuning from it, and sharing it between processes."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from multibox import Detector, ModelError, OptionError, OutputError
from multibox.images import read_rgb
from multibox_export.loading import open_model
from multibox_train import architectures, supervisor
from multibox_train.checkpoints import load_checkpoint
from multibox_train.data import Dataset, load_dataset
from multibox_train.planning import starting_network
from multibox_train.run_folder import RunFolder
from multibox_train.training import train

QUICK = {"size": (64, 64), "pretrained": False, "device": "cpu", "threads": 1}
FILES = {"best.safetensors", "last.safetensors", "settings.json", "history.csv", "curves.png", "predictions.jpg"}


@pytest.fixture(autouse=True)
def _restore_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def few(scenes):
    dataset = load_dataset(scenes)
    return Dataset(dataset.train[:17], dataset.val[:2])


def stop_after(steps):
    seen = []

    def report(status):
        seen.append(status)
        if len(seen) == steps:
            raise KeyboardInterrupt

    return report


def history(run):
    with (run / "history.csv").open() as table:
        return [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(table)]


def outcome(run):
    rows = [row | {"seconds": 0} for row in history(run)]
    return rows, (run / "last.safetensors").read_bytes(), (run / "best.safetensors").read_bytes()


def visible(run):
    return {path.name for path in run.iterdir() if path.name != ".lock"}


def command(scenes, run, *more):
    options = "--size", "64", "--no-pretrained", "--threads", "1"
    return ["-m", "multibox_tools", "train", str(scenes), "--out", str(run), *options, *more]


def test_a_run_keeps_its_settings_history_and_pictures(few, tmp_path):
    final = train(few, tmp_path, epochs=3, batch=4, flip=False, **QUICK)
    assert visible(tmp_path) == FILES
    settings = json.loads((tmp_path / "settings.json").read_text())
    assert [settings[key] for key in ("model", "size", "batch", "flip", "hue")] == [
        "ssd-fast",
        [64, 64],
        4,
        False,
        True,
    ]
    rows = history(tmp_path)
    assert (rows[-1]["step"], rows[-1]["ap"]) == (13, round(final.last.ap, 5))
    assert all(
        row["loss"] == pytest.approx(row["loss_box"] + row["loss_edge"] + row["loss_class"], abs=1e-4) for row in rows
    )
    assert all(read_rgb(tmp_path / name).std() > 5 for name in ("curves.png", "predictions.jpg"))


def test_each_checkpoint_gets_its_own_best_threshold(few, tmp_path, monkeypatch):
    real, results = supervisor.evaluate, iter([(0.9, 0.31), (0.5, 0.62), (0.4, None)])

    def evaluate(*arguments):
        ap, score = next(results)
        return replace(real(*arguments), ap=ap, best_score=score)

    monkeypatch.setattr(supervisor, "evaluate", evaluate)
    train(few, tmp_path, epochs=1, **QUICK)
    best, last = (Detector(open_model(tmp_path / f"{name}.safetensors")).spec for name in ("best", "last"))
    assert (best.score_threshold, last.score_threshold) == (0.31, 0.4)


def test_a_killed_run_resumes_to_the_same_weights(scenes, tmp_path):
    alone, killed = (command(scenes, tmp_path / name, "--epochs", "4", "--device", "cpu") for name in "ab")
    with subprocess.Popen([sys.executable, *alone]) as reference, subprocess.Popen([sys.executable, *killed]) as victim:
        while not ((tmp_path / "b" / "history.csv").exists() and history(tmp_path / "b")[-1]["epoch"] >= 1):
            assert victim.poll() is None
            time.sleep(0.02)
        victim.kill()
    assert (reference.returncode, victim.returncode) == (0, -signal.SIGKILL)
    assert 20 <= RunFolder(tmp_path / "b").read_state().journal.steps < 80
    subprocess.run([sys.executable, *killed, "--resume"], check=True)
    assert outcome(tmp_path / "b") == outcome(tmp_path / "a")


def test_resuming_at_any_point_gives_the_same_run(few, fast, tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_SAVING_SHARE", np.inf)
    options = QUICK | {"epochs": 14, "seed": 3, "hue": False, "init": fast.checkpoint}  # a restrained backbone
    train(few, tmp_path / "a", **options)
    saved = []
    for steps, given in (
        (1, options),
        (8, {"device": "cpu"}),
        (5, {"device": "cpu"}),
        (17, {"device": "cpu", "workers": 2}),
    ):
        with pytest.raises(KeyboardInterrupt):
            train(few, tmp_path / "b", resume=True, report=stop_after(steps), **given)
        folder = RunFolder(tmp_path / "b")
        saved.append(folder.read_state().journal.steps)
    assert saved == [0, 7, 12, 28]  # epochs end at steps 3, 5, 7 and so on to 28; every third is validated
    with pytest.raises(KeyboardInterrupt):
        train(few, folder.path, resume=True, device="cpu", report=stop_after(1))
    folder.last.unlink()  # as if killed between the last state and its checkpoint
    train(few, folder.path, resume=True, device="cpu")
    assert outcome(folder.path) == outcome(tmp_path / "a")
    assert visible(folder.path) == FILES


def test_ctrl_c_saves_the_step_in_hand(few, tmp_path):
    def report(status):
        if status.epoch > 0.9:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(few, tmp_path, epochs=50, report=report, **QUICK)
    assert RunFolder(tmp_path).read_state().journal.steps == 2
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_run_that_learnt_nothing_may_be_replaced(few, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(few, tmp_path, epochs=50, report=stop_after(1), **QUICK)
    train(few, tmp_path, epochs=1, **QUICK)
    assert json.loads((tmp_path / "settings.json").read_text())["epochs"] == 1


def test_a_timed_run_resumes_with_the_time_that_it_had_left(few, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(few, tmp_path, seconds=3600, report=lambda _: signal.raise_signal(signal.SIGINT), **QUICK)
    folder, statuses = RunFolder(tmp_path), []
    state = folder.read_state()
    state.journal.seconds, state.journal.progress = 3600, 0.99
    folder.write_state(state)
    train(few, tmp_path, resume=True, device="cpu", report=statuses.append)
    assert [(status.progress, status.epoch) for status in statuses] == [(1, 16 / 17)]


def test_every_trained_weight_reaches_the_checkpoint(few, tmp_path):
    """MobileOne has weights of shape [C,1,1,1], which a change of memory format moves."""
    options = QUICK | {"backbone": "mobileone_s0", "epochs": 1}
    start = starting_network(few, options)
    train(few, tmp_path, **options)
    trained = dict(load_checkpoint(tmp_path / "last.safetensors").named_parameters())
    weights = [(name, weight) for name, weight in start.named_parameters() if weight.ndim == 4 and weight.requires_grad]
    assert [name for name, weight in weights if torch.equal(weight, trained[name])] == []


def test_an_unfinished_run_only_resumes_as_it_began(few, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(few, tmp_path, epochs=2, report=stop_after(2), **QUICK)
    before = {name: (tmp_path / name).read_bytes() for name in visible(tmp_path)}
    with pytest.raises(OutputError, match="--resume"):
        train(few, tmp_path, epochs=2, **QUICK)
    with pytest.raises(OptionError, match="epochs = 2, not 3"):
        train(few, tmp_path, resume=True, epochs=3)
    with pytest.raises(OptionError, match="data is not"):
        train(Dataset(few.train[::-1], few.val), tmp_path, resume=True)
    with RunFolder(tmp_path).claimed(), pytest.raises(OutputError, match="Another run"):
        train(few, tmp_path, resume=True)
    assert before == {name: (tmp_path / name).read_bytes() for name in visible(tmp_path)}
    (tmp_path / "resume.state").write_bytes(before["resume.state"][:-9])
    with pytest.raises(ModelError, match=r"resume\.state is damaged"):
        train(few, tmp_path, resume=True)


def test_resuming_a_finished_run_changes_nothing(few, tmp_path):
    final = train(few, tmp_path, epochs=1, **QUICK)
    before = outcome(tmp_path)
    assert train(few, tmp_path, resume=True, device="cpu").best.ap == final.best.ap
    assert outcome(tmp_path) == before


@pytest.mark.parametrize("name", sorted(FILES))
def test_no_file_of_the_users_is_replaced(few, tmp_path, name):
    (tmp_path / name).write_text("precious")
    with pytest.raises(OutputError, match="already holds a run"):
        train(few, tmp_path, epochs=1, resume=True, **QUICK)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize("spoil", [lambda offsets: offsets.sum() * np.nan, lambda offsets: (offsets * 0).sqrt().sum()])
def test_a_non_finite_loss_or_gradient_names_its_files_and_is_not_saved(few, tmp_path, monkeypatch, spoil):
    spoilt = replace(architectures.ARCHITECTURES["ssd-fast"], loss=lambda offsets, *_: {"box": spoil(offsets)})
    monkeypatch.setitem(architectures.ARCHITECTURES, "ssd-fast", spoilt)
    with pytest.raises(ModelError, match=r"nan.*train-00[01]\.jpg, .*train-00[01]\.jpg"):
        train(Dataset(few.train[:2], few.val), tmp_path, epochs=1, **QUICK)
    assert RunFolder(tmp_path).read_state().journal.steps == 0
    assert visible(tmp_path) == {"resume.state", "settings.json"}


@pytest.mark.parametrize(("photos", "batch"), [(9, 8), (1, None), (3, 1)])
def test_a_batch_of_one_photo_works(few, tmp_path, photos, batch):
    split = few.train[:photos]
    final = train(Dataset(split, split), tmp_path, epochs=1, batch=batch, **QUICK)
    assert final.epoch >= 1
    assert final.loss > 0


def test_init_takes_the_models_shape_and_weights(few, tmp_path):
    train(few, tmp_path / "a", model="grid", epochs=1, letterbox=True, **QUICK | {"size": (96, 64)})
    train(few, tmp_path / "b", init=tmp_path / "a" / "last.safetensors", epochs=1, seed=5, device="cpu")
    first, second = (load_checkpoint(tmp_path / name / "last.safetensors") for name in "ab")
    assert (second.spec.architecture, second.spec.width, second.spec.resize) == ("grid", 96, "letterbox")
    assert torch.equal(first.stem[0].weight, second.stem[0].weight)
    other = starting_network(few, {"model": "ssd-fast", "init": tmp_path / "a" / "last.safetensors"})
    assert (other.spec.width, other.spec.resize) == (320, "letterbox")
    assert 0 < (first.laterals[0][0].weight - second.laterals[0][0].weight).abs().max() < 0.02


def launch(arguments, processes):
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={processes}"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return subprocess.run([sys.executable, *launcher, *arguments], capture_output=True, text=True, env=environment)


TWO_PROCESSES = """
import os, sys, torch
from multibox_train.learner import Learner
from multibox_tools.cli import main

def recording(self, batch, progress, step=Learner.step):
    losses = step(self, batch, progress)
    weights = sum(t.double().abs().sum().item() for n, t in self.tensors.items() if n.endswith("weight"))
    with open(f"{sys.argv[1]}{os.environ['RANK']}", "a") as log:
        print(weights, losses["box"], file=log)
    if "--resume" not in sys.argv and self._steps == 11 and os.environ["RANK"] == "1":
        raise MemoryError
    return losses

Learner.step = recording
main(sys.argv[2:])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_train_one_model_and_write_one_run(scenes, tmp_path):
    (tmp_path / "script.py").write_text(TWO_PROCESSES)
    arguments = command(scenes, tmp_path / "run", "--epochs", "2", "--device", "cpu")[2:]
    arguments = [str(tmp_path / "script.py"), str(tmp_path / "rank"), *arguments]
    assert "MemoryError" in launch(arguments, processes=2).stderr  # one process's failure ends the job
    result = launch([*arguments, "--resume"], processes=2)
    assert result.returncode == 0, result.stderr
    first, second = (np.loadtxt(tmp_path / f"rank{rank}") for rank in (0, 1))
    assert first.shape == (21, 2)  # 160 photos, twice, 16 a step, and the eleventh step again
    assert (first[10] == first[11]).all()
    assert (first[:, 0] == second[:, 0]).all()
    assert (first[:, 1] != second[:, 1]).all()
    assert visible(tmp_path / "run") == FILES
    assert (result.stdout.count("last.safetensors"), result.stderr.count("validation photos")) == (1, 1)


def test_torchrun_trains_on_a_gpu(real_gpu, scenes, tmp_path):
    result = launch(command(scenes, tmp_path, "--epochs", "1", "--device", "cuda"), processes=1)
    assert result.returncode == 0, result.stderr
    assert visible(tmp_path) == FILES


def test_a_run_resumes_on_a_gpu(real_gpu, few, tmp_path):
    alone, resumed = [], []
    train(few, tmp_path / "a", epochs=14, report=alone.append, **QUICK)
    with pytest.raises(KeyboardInterrupt):
        train(few, tmp_path / "b", epochs=14, report=stop_after(27), **QUICK)
    assert train(few, tmp_path / "b", resume=True, device="cuda", report=resumed.append).device.startswith("cuda:0")
    assert resumed[0].loss == pytest.approx(alone[27].loss, rel=0.1)
    first, second = (load_checkpoint(tmp_path / name / "last.safetensors").laterals[0][0].weight for name in "ab")
    torch.testing.assert_close(first, second, atol=5e-3, rtol=0)
