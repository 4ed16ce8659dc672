"""A strict, lazy GPU. Its memory is NumPy, and queued work runs only when something waits for it.

So a missing wait gives wrong data, as it could on hardware. Misuse is an AssertionError, which multibox never catches.
"""

import ctypes
import threading
import traceback
from collections import deque
from itertools import count

import numpy as np


class Error(Exception):
    """pycuda.driver.Error"""


class OutOfMemoryError(Error):
    """pycuda.driver.MemoryError"""


def native(function):
    """Like compiled code, leave no frames in a traceback that would keep the arguments alive."""

    def call(*arguments):
        try:
            return function(*arguments)
        except Error as error:
            del arguments
            traceback.clear_frames(error.__traceback__)
            raise

    return call


class Queue:
    def __init__(self, device):
        self.device, self.work, self.queued, self.done, self.captured = device, deque(), 0, 0, None

    def put(self, action):
        with self.device.lock:
            if self.captured is not None:
                self.captured.append(action)
            else:
                self.work.append(action)
                self.queued += 1

    def run(self, until=None):
        with self.device.lock:
            while self.done < (self.queued if until is None else until):
                self.done += 1
                self.work.popleft()()


class Device:
    def __init__(self, kernels):
        self.kernels = ctypes.CDLL(str(kernels))
        self.gpus = [("Stand-in A", 8, 9), ("Stand-in B", 8, 6)]
        self.cuda_version = 13000
        self.max_threads = 3  # a block's threads are real ones; the kernels work with any number
        self.lock = threading.RLock()
        self.memory, self.owners, self.queues, self.live = {}, {}, {}, {}
        self.calls, self.failures = [], {}
        self.refuse_capture = False
        self._handles, self._local = count(16), threading.local()
        self.pushed, self.frames = 0, set()

    @property
    def contexts(self):
        """This thread's context stack, as GPU ordinals."""
        return self._local.__dict__.setdefault("stack", [])

    def call(self, name):
        """Log a driver call, which needs a context, and fail it if `failures` names it or its number."""
        assert self.contexts, f"{name} with no current context"
        self.calls.append(name)
        if error := self.failures.pop(name, None) or self.failures.pop(len(self.calls), None):
            raise error

    def create(self, kind):
        handle = next(self._handles)
        self.live[handle] = kind
        return handle

    def destroy(self, handle):
        assert self.contexts, f"{self.live[handle]} destroyed with no current context"
        del self.live[handle]

    def new_queue(self, handle=None):
        handle = handle or next(self._handles)
        self.queues[handle] = Queue(self)
        return handle

    def allocate(self, size, gpu):
        block = np.full(size, 0xCD, np.uint8)
        self.memory[block.ctypes.data], self.owners[block.ctypes.data] = block, gpu
        return block.ctypes.data

    def free(self, address):
        self.memory[address].fill(0xDD)
        del self.memory[address]

    def base_of(self, address):
        return next((base for base, block in list(self.memory.items()) if base <= address < base + len(block)), None)

    def view(self, address, size):
        base = self.base_of(address)
        assert base is not None, "not device memory"
        assert address + size <= base + len(self.memory[base]), "beyond the end of a buffer"
        return self.memory[base][address - base : address - base + size]

    def assert_clean(self):
        self.at_exit()
        assert self.pushed == 0, "a context was left pushed"
        assert not self.live, f"never released: {list(self.live.values())}"
        assert set(self.memory) <= self.frames, "device memory was never freed"
