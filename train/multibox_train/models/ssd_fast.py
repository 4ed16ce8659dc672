"""ssd-fast: predictions from four levels of a light pyramid, with one square prior a cell."""

import math
from typing import Any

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

STRIDES = (8, 16, 32, 64)  # the last is made from the backbone's coarsest map
PRIOR_STRIDES = 4
INITIAL_SCORE = 0.01  # nearly every prior is background, and starting there keeps the first gradients sane


def make_spec(labels: tuple[str, ...], size: tuple[int, int] | None = None, backbone: str | None = None) -> ModelSpec:
    (width, height), backbone = checked_size("ssd-fast", size), tagged_name(backbone, BACKBONE)
    mean, std = normalisation(backbone)
    return ModelSpec(
        architecture="ssd-fast",
        backbone=backbone,
        labels=labels,
        width=width,
        height=height,
        mean=mean,
        std=std,
        priors=square_priors(backbone, width, height),
        score_threshold=0.4,
        iou_threshold=0.55,
        top_k=1000,
        max_detections=300,
    )


def square_priors(backbone: str, width: int, height: int) -> tuple[PriorLevel, ...]:
    """One square a cell, four strides wide."""
    shapes = map_shapes(backbone, STRIDES[:-1], (width, height))
    coarsest = math.ceil(shapes[-1][0] / 2), math.ceil(shapes[-1][1] / 2)
    return tuple(
        PriorLevel(rows, columns, (width / columns, height / rows), ((PRIOR_STRIDES * stride, PRIOR_STRIDES * stride),))
        for stride, (rows, columns) in zip(STRIDES, (*shapes, coarsest), strict=True)
    )


class SsdFast(PyramidNetwork):
    """Each prior has four offsets, then one logit a class."""

    def __init__(self, spec: ModelSpec, pretrained: bool = False) -> None:
        super().__init__(spec, pretrained, STRIDES[:-1])
        self.coarsest = separable(3, stride=2)
        initial = [0.0] * 4 + [logit(INITIAL_SCORE)] * len(spec.labels)
        self.heads: Any = nn.ModuleList(nn.Sequential(separable(5), prediction_layer(initial)) for _ in STRIDES)

    def predict(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.pyramid(pixels)
        maps.append(self.coarsest(maps[-1]))
        predictions = [head(level) for head, level in zip(self.heads, maps, strict=True)]
        rows = rows_by_prior(predictions, 4 + len(self.spec.labels))
        return rows[..., :4], rows[..., 4:]

    def activate(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def predictors(self, level: int) -> list[Predictor]:
        return [Predictor(self.heads[level][-1], (*OFFSETS, *self.spec.labels))]
