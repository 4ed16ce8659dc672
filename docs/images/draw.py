"""Draws the pictures of how-ssd-works.md with the priors, matchers and box coding that training uses.

python docs/images/draw.py
"""

from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from multibox.boxes import corners, encode
from multibox.drawing import Lettering, class_colour, outline
from multibox.priors import make_priors
from multibox_tools.scenes import draw_scene
from multibox_train.architectures import ARCHITECTURES
from multibox_train.losses.grid import match_by_centre
from multibox_train.losses.multibox import match_by_overlap
from multibox_train.losses.targets import Targets

SIDE = 320
WHITE, GREY = (255, 255, 255), (120, 120, 120)
SEED = 4


def priors_of(level):
    """The priors of a level's middle cell, as centres and sizes."""
    centre = (np.array((level.columns // 2, level.rows // 2)) + 0.5) * level.step
    return np.array([(*centre, *size) for size in level.sizes])


def panel(scene, title, boxes=(), level=None):
    """The scene, dimmed, with a level's cells and `boxes`: pairs of corners and colour."""
    picture = scene // 2
    for column in range(1, level.columns) if level else ():
        picture[:, round(column * level.step[0])] = GREY
    for row in range(1, level.rows) if level else ():
        picture[round(row * level.step[1])] = GREY
    for box, colour in boxes:
        outline(picture, np.round(box).astype(int).tolist(), colour, 2 if colour == WHITE else 1)
    Lettering(0.45).tag(picture, title, 0, 0, WHITE)
    return picture


def save(name, panels):
    row = np.hstack([cv2.copyMakeBorder(each, 0, 0, 2, 2, cv2.BORDER_CONSTANT, value=WHITE) for each in panels])
    Image.fromarray(row[..., ::-1]).quantize(128, Image.Quantize.FASTOCTREE).save(Path(__file__).with_name(name))


def main():
    scene, objects = draw_scene(np.random.default_rng(SEED), SIDE, SIDE)
    truth = np.array([box for _, box in objects], np.float32)
    targets = Targets.padded([truth], [np.zeros(len(truth), np.int64)], torch.device("cpu"))
    true_boxes = [(box, WHITE) for box in truth]
    ssd, grid = (ARCHITECTURES[name].make_spec(("shape",)) for name in ("ssdlite", "grid"))

    levels = []
    for level in ssd.priors[:3]:
        boxes = [(box, class_colour(index)) for index, box in enumerate(corners(priors_of(level)))]
        levels.append(panel(scene, f"{level.columns}x{level.rows} cells, and one cell's priors", boxes, level))
    save("priors.png", levels)

    def matched(spec, match):
        priors = make_priors(spec)
        owners = match(targets, torch.from_numpy(priors))[0].numpy()
        return priors[owners >= 0], owners[owners >= 0]

    def coloured(priors, owners):
        return [(box, class_colour(owner)) for box, owner in zip(corners(priors), owners.tolist(), strict=True)]

    (priors, owners), (cells, cell_owners) = matched(ssd, match_by_overlap), matched(grid, match_by_centre)
    by_overlap = panel(scene, f"SSD: {len(priors)} priors match", coloured(priors, owners) + true_boxes)
    by_centre = panel(scene, f"grid: {len(cells)} cells answer", true_boxes, grid.priors[0])
    for box, colour in coloured(cells, cell_owners):
        outline(by_centre, box.astype(int).tolist(), colour, cv2.FILLED)
    offsets = encode(truth[owners], priors, ssd.variances)
    shown = np.abs(offsets).min(axis=1).argmax()  # a match that has to move in every way
    pair = [*coloured(priors[[shown]], owners[[shown]]), true_boxes[owners[shown]]]
    moved = panel(scene, "offsets " + ", ".join(f"{offset:+.1f}" for offset in offsets[shown]), pair)
    save("matching.png", [by_overlap, by_centre, moved])


if __name__ == "__main__":
    main()
