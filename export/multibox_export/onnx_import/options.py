"""What an ONNX file does not record, and the user must say."""

import math

from multibox import ModelError, OptionError
from multibox.spec import MAX_SIDE
from multibox_export.onnx_import.reading import Source

Rgb = tuple[float, float, float]
USUAL = {
    "--labels": "a file with a class name on each line (pytorch-ssd writes labels.txt beside its checkpoints)",
    "--mean": "the grey level taken from each pixel (127 for pytorch-ssd's MobileNets, 123,117,104 for its VGG, "
    "and 127.5 in jetson-inference)",
    "--std": "what each pixel is then divided by (128 for pytorch-ssd's MobileNets, 1 for its VGG, "
    "and 127.5 in jetson-inference)",
    "--size": "the input size that it was trained at (300 in pytorch-ssd, unless --resolution changed it)",
}


def missing_options(source: Source, given: dict[str, object]) -> OptionError:
    """`given` holds None for each option that is needed and absent."""
    lines = (f"\n  {option}: {USUAL[option]}" for option, value in given.items() if value is None)
    return OptionError(f"{source.path} does not record these, so give them:{''.join(lines)}")


def input_size(source: Source, size: tuple[int, int] | None) -> tuple[int, int] | None:
    """(width, height), or None where neither the graph nor the user says."""
    height, width = source.shape[2:]
    if max(width or 0, height or 0) > MAX_SIDE:
        raise ModelError(f"Cannot import {source.path}: its input is {width}x{height}, and the limit is {MAX_SIDE:,}.")
    if size is None:
        return (width, height) if width and height else None
    if not all(1 <= side <= MAX_SIDE for side in size):
        raise OptionError(f"--size has sides from 1 to {MAX_SIDE:,}, not {size[0]}x{size[1]}.")
    if width not in (None, size[0]) or height not in (None, size[1]):
        raise OptionError(
            f"--size is {size[0]}x{size[1]}, but {source.path} takes {width or 'any'}x{height or 'any'} "
            f"(width x height). {'Leave out' if width and height else 'Correct'} --size."
        )
    return size


def check_normalisation(mean: Rgb, std: Rgb) -> None:
    if not all(map(math.isfinite, (*mean, *std))) or min(std) <= 0:
        raise OptionError(f"--mean must be finite and --std above 0, not {_listed(mean)} and {_listed(std)}.")
    if 0 < max(map(abs, mean)) < 1 or max(std) < 1:
        raise OptionError(
            f"--mean and --std are in grey levels (0 to 255), and {_listed(mean)} and {_listed(std)} look like shares "
            f"of 1. If so, say --mean {_listed(mean, 255)} --std {_listed(std, 255)}."
        )


def _listed(values: Rgb, scale: int = 1) -> str:
    return ",".join(f"{scale * value:g}" for value in (values if len(set(values)) > 1 else values[:1]))
