"""What `multibox check` says about a data set."""

from collections import Counter
from dataclasses import dataclass

from multibox.outputs import StrPath
from multibox_train.data.box_sizes import BoxSizes, measure_boxes
from multibox_train.data.dataset import Split
from multibox_train.data.problems import Problem
from multibox_train.data.split_checks import Depth
from multibox_train.data.survey import survey_for_training

DEFAULT_INPUT_SIZE = (320, 320)


@dataclass(frozen=True)
class Counts:
    """Of what is kept. `crowd` and `difficult` are among the `boxes`, and `background` images have none."""

    images: int
    background: int
    boxes: int
    crowd: int
    difficult: int
    per_class: dict[str, int]

    @classmethod
    def of(cls, split: Split) -> "Counts":
        per_class = Counter(label for sample in split for label in sample.labels)
        return cls(
            images=len(split),
            background=sum(not sample.labels for sample in split),
            boxes=per_class.total(),
            crowd=sum(sample.crowd.tolist().count(True) for sample in split),
            difficult=sum(sample.difficult.tolist().count(True) for sample in split),
            per_class=dict(sorted(per_class.items())),
        )


@dataclass(frozen=True)
class Report:
    """`samples` and `total` have each image once, in however many splits it is. `refusals` stop training."""

    format: str
    samples: Split
    total: Counts
    splits: dict[str, Counts]
    box_sizes: BoxSizes | None
    problems: list[Problem]
    refusals: list[str]
    images_read: bool


def check_dataset(
    data: StrPath,
    val: StrPath | None = None,
    images: StrPath | None = None,
    size: tuple[int, int] = DEFAULT_INPUT_SIZE,
    labels_only: bool = False,
) -> Report:
    """Make training's checks on every split, and decode every image unless `labels_only`. `size` is the model's."""
    survey = survey_for_training(data, val, images, Depth.LABELS if labels_only else Depth.PIXELS, every_split=True)
    samples = list({sample.image: sample for split in survey.splits.values() for sample in split}.values())
    images_read = survey.depth is Depth.PIXELS
    return Report(
        survey.format,
        samples,
        Counts.of(samples),
        {name: Counts.of(split) for name, split in survey.splits.items()},
        measure_boxes(samples, size, real_sizes=images_read),
        survey.problems,
        survey.refusals,
        images_read,
    )
