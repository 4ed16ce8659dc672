"""How well detections agree with the labelled boxes."""

from multibox_train.metrics.coco import Accuracy, ClassAccuracy, coco_accuracy

__all__ = ["Accuracy", "ClassAccuracy", "coco_accuracy"]
