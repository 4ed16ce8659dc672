import logging
from dataclasses import replace as replace_fields
from itertools import islice
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from msgspec.structs import replace

from multibox import DataError
from multibox_train import memory
from multibox_train.batches import TrainingPhotos, stream_batches
from multibox_train.data import Dataset, Sample, load_dataset
from multibox_train.losses.targets import CROWD, IGNORED
from multibox_train.planning import choose_settings, starting_network
from multibox_train.team import Team

ALONE = Team(torch.device("cpu"))


@pytest.fixture(scope="module")
def split(scenes):
    return load_dataset(scenes).train[:10]


def plan(split, cache_bytes=1 << 30, **options):
    dataset, options = Dataset(split, split), {"size": (96, 64), "pretrained": False} | options
    network = starting_network(dataset, options)
    return TrainingPhotos(split, network.spec, cache_bytes), choose_settings(dataset, options, network, ALONE)


def pixels(batches, count):
    return np.stack([[view.pixels for view in batch.views] for batch in islice(batches, count)])


def red_left_half(folder):
    picture = np.zeros((60, 90, 3), np.uint8)
    picture[:, :45, 2] = 200
    cv2.imwrite(str(folder / "photo.png"), picture)
    return [Sample.of(folder / "photo.png", [("red", (30, 10, 45, 50)), ("black", (45, 10, 60, 50))])]


def test_batches_depend_on_the_step_and_not_on_workers_or_the_cache(split):
    photos, settings = plan(split, batch=4)
    expected = pixels(stream_batches(photos, settings), 8)
    assert np.array_equal(pixels(stream_batches(photos, settings, workers=3), 8), expected)
    assert np.array_equal(pixels(stream_batches(plan(split, cache_bytes=0)[0], settings), 8), expected)
    for first in (1, 3, 5):
        assert np.array_equal(pixels(stream_batches(photos, settings, first), 8 - first), expected[first:])


def test_processes_share_out_each_epoch(split):
    photos, settings = plan(split, model="ssdlite", size=None, batch=5)
    seen = [next(stream_batches(photos, replace(settings, processes=2), rank=rank)).files for rank in (0, 1)]
    assert sorted(seen[0] + seen[1]) == sorted(sample.image for sample in split)


def test_the_cache_keeps_to_its_bytes(split):
    photos, _ = plan(split * 30, cache_bytes=200_000)
    kept = [photos[index].pixels for index in range(300) if photos[index] is photos[index]]
    assert 150_000 < sum(picture.nbytes for picture in kept) <= 200_000


@pytest.mark.parametrize("model", ["ssd-fast", "ssdlite"])
@pytest.mark.parametrize(("flip", "hue"), [(True, False), (False, True)])
def test_flips_and_hue_shifts_can_be_forbidden(tmp_path, model, flip, hue):
    size = (96, 64) if model == "ssd-fast" else None
    photos, settings = plan(red_left_half(tmp_path), model=model, size=size, flip=flip, hue=hue)
    mirrored, tinted = [], []
    for view in (view for batch in islice(stream_batches(photos, settings), 40) for view in batch.views):
        tinted.append(np.abs(np.diff(view.pixels[..., 1:].astype(int))).max() > 2)  # pure red has green equal to blue
        if view.classes.tolist() == [1, 0] and np.array_equal(view.boxes[0, 1::2], view.boxes[1, 1::2]):
            mirrored.append(view.boxes[0, 0] > view.boxes[1, 0])
    assert len(mirrored) > 10
    assert (any(mirrored), any(tinted)) == (flip, hue)


@pytest.mark.parametrize(("letterbox", "box"), [(False, (42.67, 21.33, 64, 106.67)), (True, (42.67, 35.17, 64, 91.83))])
def test_photos_are_stretched_or_letterboxed_as_at_run_time(tmp_path, letterbox, box):
    photo = plan(red_left_half(tmp_path), size=(128, 128), letterbox=letterbox)[0][0]
    np.testing.assert_allclose(photo.boxes[0], box, atol=0.01)
    assert photo.pixels[5, 5].tolist() == ([114] * 3 if letterbox else [200, 0, 0])


def test_crowds_and_difficult_boxes_reach_the_loss_as_such(split):
    sample = Sample.of(split[0].image, [(label, (9, 9, 50, 50)) for label in ("a", "a", "only difficult")])
    sample = replace_fields(sample, crowd=np.array([0, 1, 0], bool), difficult=np.array([0, 0, 1], bool))
    assert plan([sample])[0][0].classes.tolist() == [0, CROWD, IGNORED]


def test_a_truncated_photo_is_skipped_unless_none_is_left(split, tmp_path, caplog):
    (tmp_path / "cut.jpg").write_bytes(split[0].image.read_bytes()[:900])
    cut = replace_fields(split[0], image=tmp_path / "cut.jpg")
    with caplog.at_level(logging.WARNING):
        photos, _ = plan([*split, cut], cache_bytes=0)
        assert [len(photos[10].boxes) for _ in range(2)] == [0, 0]
    assert caplog.text.count("cut.jpg") == 1
    with pytest.raises(DataError, match=r"cut\.jpg"):
        plan([cut])


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/job/step",
            {"job/step/memory.max": "max", "job/memory.max": 3 << 30, "job/memory.stat": f"anon {2 << 30}"},
        ),
        ("4:memory:/docker/1", {"memory/memory.limit_in_bytes": 1 << 30, "memory/memory.stat": "cache 9\ntotal_rss 0"}),
    ],
)
def test_the_default_batch_and_the_cache_shrink_under_a_memory_limit(split, tmp_path, monkeypatch, own, files):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=64 << 30))
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    assert plan(split, size=(640, 640), cache_bytes=0)[1].batch == 8
    for name, text in (
        {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": own}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert 2 <= plan(split, size=(640, 640), cache_bytes=0)[1].batch < 8
    assert plan(split, size=(640, 640), cache_bytes=0, batch=8)[1].batch == 8
    assert memory.cache_bytes(ALONE) == 1 << 28


@pytest.mark.parametrize(("photos", "epochs"), [(10, 1000), (60, 400), (200, 200), (480, 100), (5000, 30)])
def test_the_default_length_suits_the_number_of_photos(split, photos, epochs):
    assert plan(split * (photos // 10), cache_bytes=0)[1].epochs == epochs


def test_a_lone_photo_gives_two_different_views(split):
    first, second = next(stream_batches(*plan(split, batch=1))).views
    assert not np.array_equal(first.pixels, second.pixels)
