"""All the figures that `multibox eval` gives."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from multibox_train.metrics.coco import LARGE, MEDIUM, SMALL, Accuracy, ClassAccuracy, CocoScorer, mean_ap
from multibox_train.metrics.voc import voc_curves


@dataclass(frozen=True)
class FullClassAccuracy(ClassAccuracy):
    voc_ap_11_point: float
    voc_ap_all_point: float


@dataclass(frozen=True)
class FullAccuracy(Accuracy):
    """`best_precision` and `best_recall` are those of `best_f1`. The AP of a size that no object has is None."""

    per_class: Mapping[str, FullClassAccuracy]
    best_precision: float
    best_recall: float
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    voc_ap_11_point: float
    voc_ap_all_point: float


def full_accuracy(scorer: CocoScorer) -> FullAccuracy:
    accuracy, sweep = scorer.accuracy(), scorer.sweep()
    per_class = {
        label: FullClassAccuracy(
            **vars(accuracy.per_class[label]),
            voc_ap_11_point=float(curve.sampled(11).mean()),
            voc_ap_all_point=curve.area(),
        )
        for label, curve in voc_curves(scorer.tables).items()
    }
    return FullAccuracy(
        **vars(replace(accuracy, per_class=per_class)),
        best_precision=float(sweep.precision[sweep.best]),
        best_recall=float(sweep.recall[sweep.best]),
        ap_small=scorer.ap_of_size(SMALL),
        ap_medium=scorer.ap_of_size(MEDIUM),
        ap_large=scorer.ap_of_size(LARGE),
        voc_ap_11_point=mean_ap(one.voc_ap_11_point for one in per_class.values()),
        voc_ap_all_point=mean_ap(one.voc_ap_all_point for one in per_class.values()),
    )
