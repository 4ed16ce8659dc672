"""What class names say: which of a model's and a data set's are the same, and which augmentation would confuse."""

import re
from collections.abc import Collection, Iterable

from multibox_train.data.image_index import name_key

SIDES = {"left", "right"}
HUES = {"red", "orange", "amber", "yellow", "green", "cyan", "blue", "purple", "violet", "pink", "brown"}
UNUSED = "unused"  # with a number, the name of an output that no class was trained on, as for the ids that COCO skips


def used(labels: Iterable[str]) -> list[str]:
    return [label for label in labels if not re.fullmatch(rf"{UNUSED} \d+", label)]


def spelled_like(names: Iterable[str], others: Iterable[str]) -> tuple[str, ...]:
    """Each name as `others` spell it, where they differ only in case. Single letters stay: `a` is not `A`."""
    names, others = tuple(names), set(others)
    spellings = {name_key(other): other for other in sorted(others.difference(names)) if len(other) > 1}
    return tuple(name if name in others else spellings.pop(name_key(name), name) for name in names)


def told_apart_by(labels: Iterable[str], words: Collection[str]) -> tuple[str, str] | None:
    """Two labels that differ only in some of `words`, such as "turn_left" and "TurnRight"."""
    seen: dict[tuple[str, ...], str] = {}
    for label in labels:
        parts = [part.lower() for part in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_A-Za-z]+", label)]
        pattern = tuple("" if part in words else part for part in parts)
        if "" in pattern and (other := seen.setdefault(pattern, label)) != label:
            return other, label
    return None
