"""grid: a YOLO-style head on one level of the pyramid. Its priors are its cells."""

import math

from torch import Tensor, nn

from multibox.spec import ModelSpec, PriorLevel
from multibox_train.models.network import OFFSETS, Predictor, rows_by_prior
from multibox_train.models.pyramid import (
    BACKBONE,
    PyramidNetwork,
    checked_size,
    logit,
    map_shapes,
    prediction_layer,
    separable,
)
from multibox_train.models.timm_models import normalisation, tagged_name

STRIDES = (16, 32)  # the first is the grid's
OBJECTNESS = len(OFFSETS)
INITIAL_OBJECTNESS = 0.05  # a squared error has almost no gradient where a sigmoid is nearer to 0
INITIAL_CELLS = 4  # a box starts this many cells wide and high


def make_spec(labels: tuple[str, ...], size: tuple[int, int] | None = None, backbone: str | None = None) -> ModelSpec:
    (width, height), backbone = checked_size("grid", size), tagged_name(backbone, BACKBONE)
    mean, std = normalisation(backbone)
    rows, columns = map_shapes(backbone, STRIDES, (width, height))[0]
    cell = width / columns, height / rows
    return ModelSpec(
        architecture="grid",
        backbone=backbone,
        labels=labels,
        width=width,
        height=height,
        mean=mean,
        std=std,
        priors=(PriorLevel(rows, columns, cell, (cell,)),),
        score_threshold=0.25,
        iou_threshold=0.45,
        top_k=1000,
        max_detections=300,
    )


class Grid(PyramidNetwork):
    """Each cell has four offsets, an objectness logit, then one logit a class."""

    def __init__(self, spec: ModelSpec, pretrained: bool = False) -> None:
        super().__init__(spec, pretrained, STRIDES)
        growth = math.log(INITIAL_CELLS) / spec.variances[1]
        self.head = nn.Sequential(separable(5), separable(5))
        self.predictor = prediction_layer([0, 0, growth, growth, logit(INITIAL_OBJECTNESS)] + [0] * len(spec.labels))

    def predict(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        rows = rows_by_prior([self.predictor(self.head(self.pyramid(pixels)[0]))], self.predictor.out_channels)
        return rows[..., :4], rows[..., 4:]

    def activate(self, logits: Tensor) -> Tensor:
        return logits[..., :1].sigmoid() * logits[..., 1:].softmax(dim=-1)

    def predictors(self, level: int) -> list[Predictor]:
        return [Predictor(self.predictor, (*OFFSETS, OBJECTNESS, *self.spec.labels))]
