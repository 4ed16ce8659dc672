"""Sorting names that hold numbers."""

import re


def natural_order(name: str) -> str:
    """A sort key that puts frame9 before frame10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
