"""What can be wrong with a data set, what is done about it, and when it is too much to train on."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

ACCIDENTS = 3  # so many of a kind never stop a run, however small the data set


@dataclass(frozen=True, eq=False)
class Kind:
    """`what` names the faults in the plural. A split is refused where over the share `limit` of its `unit` have one."""

    name: str
    what: str
    repair: str
    fix: str = ""
    unit: str = "images"
    limit: float | None = None

    @property
    def title(self) -> str:
        return self.what[0].upper() + self.what[1:]

    def too_common(self, cases: int, total: int, nothing_left: bool = False) -> bool:
        accident = cases <= ACCIDENTS and cases < total and not nothing_left
        return self.limit is not None and cases > self.limit * total and not accident


@dataclass(frozen=True)
class Problem:
    """`file` is the one to open in order to correct it, and `image` the photo concerned, if that was found."""

    kind: Kind
    file: Path
    detail: str
    image: Path | None = None

    def __str__(self) -> str:
        return f"{self.file}: {self.detail}"


_POINT_AT_IMAGES = "Pass the images' folder with --images, or remove their labels."
_CORRECT = "Correct or remove them."

EMPTY_BOX = Kind("empty_box", "boxes with no area", "dropped")
REVERSED_BOX = Kind("reversed_box", "boxes with reversed corners", "put in order")
REPEATED_BOX = Kind("repeated_box", "boxes that repeat another", "dropped")
BOX_OVER_EDGE = Kind("box_over_edge", "boxes partly outside their image", "cut to it")
BOX_OUTSIDE = Kind(
    "box_outside",
    "boxes outside their image",
    "dropped",
    "Give boxes in the upright picture's pixels, or for YOLO and Open Images as fractions of it.",
    "boxes",
    0.2,
)
UNREADABLE_BOX = Kind("unreadable_box", "boxes that cannot be read", "dropped", _CORRECT, "boxes", 0.2)
AMBIGUOUS_NUMBER = Kind(
    "ambiguous_number",
    "boxes with a comma that may mark thousands or decimals",
    "dropped",
    "Write decimals with a point, and thousands with no mark.",
    "boxes",
    0,
)
UNKNOWN_CLASS = Kind(
    "unknown_class",
    "boxes whose class number has no name",
    "dropped",
    "The class list may be another data set's, or be counted from another number. Correct it.",
    "boxes",
    0,
)
MISSING_IMAGE = Kind("missing_image", "missing images", "left out", _POINT_AT_IMAGES, limit=0.5)
AMBIGUOUS_IMAGE = Kind(
    "ambiguous_image", "names that fit several images", "left out", "Choose their folder with --images.", limit=0.2
)
UNREADABLE_IMAGE = Kind(
    "unreadable_image", "images that cannot be read", "left out", "Copy them again, or convert them.", limit=0.2
)
UNREADABLE_LABELS = Kind("unreadable_labels", "label files that cannot be read", "left out", _CORRECT, limit=0.2)
LABELLED_TWICE = Kind(
    "labelled_twice", "images with two sets of labels", "left out", "Move one out of the data set.", limit=0.2
)
NO_LABEL_FILE = Kind(
    "no_label_file",
    "images with no YOLO label file",
    "taken to have no objects",
    "Label or remove them, or give each photo with no objects an empty .txt file.",
    limit=0.5,
)
NO_BOX_LEFT = Kind("no_box_left", "images whose boxes were all dropped", "left out")
UNLABELLED_IMAGE = Kind("unlabelled_image", "images that were not labelled", "left out")
SWAPPED_SIZE = Kind("swapped_size", "images whose stated size has its sides swapped", "boxes kept as they are")
RESIZED_IMAGE = Kind("resized_image", "images whose stated size shows that they were shrunk", "boxes scaled to match")
MISSTATED_SIZE = Kind("misstated_size", "images whose boxes fit them but not the stated size", "boxes kept as they are")
WRONG_SIZE = Kind(
    "wrong_size",
    "images whose stated size is not theirs",
    "left out",
    "If they were resized after labelling, scale their boxes too; then correct the stated sizes.",
    limit=0.2,
)
LABEL_CASE = Kind("label_case", "labels that differ from another only in case", "merged with it")
UNNAMED_CLASSES = Kind("unnamed_classes", "labels with no list of class names", "classes named by their ids")
UNTRAINED_CLASS = Kind("untrained_class", "classes with no box to train on", "not learnt")
IN_BOTH_SPLITS = Kind("in_both_splits", "images in both train and val", "not trained on, unless all are")
UNUSED_SPLIT = Kind("unused_split", "parts of the data set that cannot serve as a split", "not used")


def reason(error: Exception, file: Path) -> str:
    """An error's message as the detail of a problem, which names the file already."""
    return str(error).replace(f"Cannot read {file}: ", "").replace(str(file), "it").rstrip(".")


def by_kind(problems: Iterable[Problem]) -> dict[Kind, list[Problem]]:
    groups = defaultdict(list)
    for problem in problems:
        groups[problem.kind].append(problem)
    return groups


def excess(problems: list[Problem], totals: dict[str, int], nothing_left: bool) -> str | None:
    """The cause and the fix, if a fault is too common in a split to be an accident. `totals` counts each unit."""
    for kind, found in sorted(by_kind(problems).items(), key=lambda group: -len(group[1])):
        total = totals[kind.unit]
        if kind.too_common(len(found), total, nothing_left):
            return f"has too many {kind.what}: {len(found):,} of {total:,}. The first is {found[0]}. {kind.fix}"
    return None
