"""One spelling for class names that differ only in case."""

from collections import Counter
from collections.abc import Iterable

from multibox_train.data.image_index import name_key
from multibox_train.data.problems import LABEL_CASE, Problem
from multibox_train.data.records import Record


def unify_spelling(splits: Iterable[list[Record]]) -> list[Problem]:
    """Rename boxes in place, to the commonest spelling in the first split that has the class.

    Single letters are left alone: where the classes are characters, `a` is not `A`.
    """
    chosen: dict[str, str] = {}
    problems = []
    for records in splits:
        counts = Counter(box.label for record in records for box in record.boxes)
        ranked = sorted((label for label in counts if len(label) > 1), key=lambda label: (-counts[label], label))
        renamed = {label: name for label in ranked if (name := chosen.setdefault(name_key(label), label)) != label}
        for record in records if renamed else []:
            for box in record.boxes:
                if box.label in renamed:
                    detail = f"{box.label!r} in {record.name} is {renamed[box.label]!r} elsewhere"
                    problems.append(Problem(LABEL_CASE, record.file, detail))
                    box.label = renamed[box.label]
    return problems
