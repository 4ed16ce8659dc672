"""ssd-fast: predictions from four levels of a light pyramid, with one square prior a cell."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from multibox.spec import ModelSpec, PriorLevel
from multibox_train.edge_bins import BINS, bin_distances, box_matrix, edges_to_offsets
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
INITIAL_SLOPE = -1.5  # of an edge's logits over distance: a box starts about as large as its prior
EDGE_OUTPUTS = tuple(range(len(OFFSETS), len(OFFSETS) + 4 * BINS))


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
    """One square a cell, four strides wide. On a large input the coarsest grow, so that their edges reach across it."""
    shapes = map_shapes(backbone, STRIDES[:-1], (width, height))
    coarsest = math.ceil(shapes[-1][0] / 2), math.ceil(shapes[-1][1] / 2)
    sides = [PRIOR_STRIDES * stride for stride in STRIDES]
    sides[-1] = max(sides[-1], max(width, height) * 2 // 5)
    return tuple(
        PriorLevel(rows, columns, (width / columns, height / rows), ((side, side),))
        for side, (rows, columns) in zip(sides, (*shapes, coarsest), strict=True)
    )


class SsdFast(PyramidNetwork):
    """Each prior has logits for its box's edges, then one logit a class."""

    box_matrix: Tensor

    def __init__(self, spec: ModelSpec, pretrained: bool = False) -> None:
        super().__init__(spec, pretrained, STRIDES[:-1])
        self.coarsest = separable(3, stride=2)
        self._box_outputs = EDGE_OUTPUTS
        edges = (INITIAL_SLOPE * bin_distances()).tolist() * 4
        initial = edges + [logit(INITIAL_SCORE)] * len(spec.labels)
        self.heads: Any = nn.ModuleList(nn.Sequential(separable(5), prediction_layer(initial)) for _ in STRIDES)
        self.register_buffer("box_matrix", box_matrix(), persistent=False)

    def predict(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.pyramid(pixels)
        maps.append(self.coarsest(maps[-1]))
        predictions, width = [head(level) for head, level in zip(self.heads, maps, strict=True)], len(self._box_outputs)
        rows = rows_by_prior(predictions, width + len(self.spec.labels))
        return rows[..., :width], rows[..., width:]

    def as_offsets(self, boxes: Tensor) -> Tensor:
        return boxes if self._box_outputs == OFFSETS else edges_to_offsets(boxes, self.box_matrix, self.spec.variances)

    def activate(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def predictors(self, level: int) -> list[Predictor]:
        return [Predictor(self.heads[level][-1], (*self._box_outputs, *self.spec.labels))]

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """A checkpoint's head may give offsets directly, as its width shows."""
        width = len(OFFSETS) + len(self.spec.labels)
        if len(weights.get("heads.0.1.bias", ())) == width:
            self._box_outputs = OFFSETS
            for head in self.heads:
                head[-1] = prediction_layer([0.0] * width)
        super().load_weights(weights)
