"""The kernel cases as a program for a sanitizer to watch: on the GPU, or on a host-compiled library if one is named."""

import sys
from types import SimpleNamespace

import pytest

import standins
from multibox import Nv12
from multibox.cuda.session import Session
from multibox.devices import find_gpu
from support.cases import KINDS, check_postprocessing, check_resizing, noise


def run_cases():
    for kind in reversed(KINDS):
        for seed in range(2):
            check_postprocessing(kind, seed)
    frames = [noise(*size, 3) for size in ((1, 1), (21, 33), (240, 427))]
    y, uv = noise(42, 60), noise(21, 60)
    session, on_device = Session(find_gpu(0)), []
    with session.context:
        session.open()
        for array in (*frames, y, uv):  # each in an allocation of its exact size
            session.upload(address := session.allocate(array.nbytes), array)
            interface = array.__array_interface__ | {"data": (address, False), "stream": session.stream}
            on_device.append(SimpleNamespace(__cuda_array_interface__=interface))
    for resize in ("stretch", "letterbox"):
        check_resizing([*frames, Nv12(y, uv)], [*on_device[:3], Nv12(*on_device[3:])], resize)
    session.close()


with pytest.MonkeyPatch.context() as patches:
    if len(sys.argv) > 1:
        standins.install(patches, sys.argv[1]).max_threads = 7
    run_cases()
print("all cases ran")
