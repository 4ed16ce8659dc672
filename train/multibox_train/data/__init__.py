"""Labelled photos: one reader a format, all giving the same `Split`."""

from multibox_train.data.dataset import Dataset, Sample, Split
from multibox_train.data.loading import load_dataset, load_evaluation_split

__all__ = ["Dataset", "Sample", "Split", "load_dataset", "load_evaluation_split"]
