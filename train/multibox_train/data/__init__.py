"""Labelled photos: one reader a format, one set of checks, and the same `Split` from all of them."""

from multibox_train.data.dataset import Dataset, Sample, Split, spread
from multibox_train.data.loading import load_dataset, load_evaluation_split
from multibox_train.data.photo_reader import PhotoReader

__all__ = ["Dataset", "PhotoReader", "Sample", "Split", "load_dataset", "load_evaluation_split", "spread"]
