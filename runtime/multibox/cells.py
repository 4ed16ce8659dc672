"""Keeping users' text from becoming a formula in a spreadsheet."""

FORMULA_STARTS = ("=", "+", "-", "@")


def as_text(cell: object) -> object:
    """A spreadsheet runs a formula even in quotes or after white space, but not after an apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell
