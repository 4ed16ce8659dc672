"""Runs the kernel cases against the library named on the command line, in a process that has a sanitizer loaded."""

import sys

import pytest

import standins
from multibox import Nv12
from standins.frames import InterfaceFrame
from support.cases import KINDS, check_postprocessing, check_resizing, noise

with pytest.MonkeyPatch.context() as patches:
    device = standins.install(patches, sys.argv[1])
    device.max_threads = 7
    for kind in reversed(KINDS):
        for seed in range(2):
            check_postprocessing(kind, seed)
    frames = [noise(*size, 3) for size in ((1, 1), (21, 33), (240, 427))]
    y, uv = noise(42, 60), noise(21, 60)
    on_device = [InterfaceFrame(device, array) for array in (*frames, y, uv)]
    for resize in ("stretch", "letterbox"):
        check_resizing([*frames, Nv12(y, uv)], [*on_device[:3], Nv12(*on_device[3:])], resize)
print("all cases ran")
