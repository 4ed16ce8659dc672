"""Reporting only some of a model's classes."""

from collections.abc import Iterable

import numpy as np

from multibox.arrays import Mask
from multibox.errors import OptionError


def class_mask(classes: Iterable[str], labels: tuple[str, ...]) -> Mask:
    """[C], true for the labels named, in any letter case."""
    names = [classes] if isinstance(classes, str) or not isinstance(classes, Iterable) else list(classes)
    known = [label.casefold() for label in labels]
    wanted = {str(name).strip().casefold(): name for name in names}
    if not wanted or (unknown := [name for folded, name in wanted.items() if folded not in known]):
        problem = f"The model has no class {unknown[0]!r}" if wanted else "Name at least one class"
        raise OptionError(f"{problem}. Its classes are: {', '.join(labels)}.")
    return np.array([label in wanted for label in known])
