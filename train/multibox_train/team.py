"""The processes that train one model: this one alone, or all that torchrun started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
from torch import nn

from multibox.devices import gpu_ordinal
from multibox.errors import MultiboxError, OptionError
from multibox.extras import require
from multibox_train.torch_backend import torch_device

Result = TypeVar("Result")
PATIENCE = timedelta(hours=2)  # the others wait while the leader validates


class Team:
    """One process. The leader, rank 0, alone keeps time, validates and writes."""

    rank, size, local_size = 0, 1, 1

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def from_leader(self, work: Callable[[], Result]) -> Result:
        """The leader does `work`, and every process gets its result or its error."""
        return work()

    def sharing_gradients(self, module: nn.Module) -> nn.Module:
        return module


class _LaunchedTeam(Team):
    def __init__(self, device: str | None) -> None:
        self._accelerate = require("accelerate", "train")
        if device is not None and ":" in device:
            raise OptionError("Under torchrun each process takes a GPU of its own. Choose with CUDA_VISIBLE_DEVICES.")
        self.local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        on_cpu = gpu_ordinal(device) is None if device else not torch.cuda.is_available()
        super().__init__(torch_device("cpu" if on_cpu else f"cuda:{os.environ['LOCAL_RANK']}"))
        # Each process keeps its own batch statistics, and the leader's are saved.
        handlers = [
            self._accelerate.DistributedDataParallelKwargs(broadcast_buffers=False),
            self._accelerate.InitProcessGroupKwargs(backend="gloo" if on_cpu else "nccl", timeout=PATIENCE),
        ]
        self.accelerator = self._accelerate.Accelerator(cpu=on_cpu, mixed_precision="no", kwargs_handlers=handlers)
        self.rank, self.size = self.accelerator.process_index, self.accelerator.num_processes

    def from_leader(self, work: Callable[[], Result]) -> Result:
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome[0] = work()
            except MultiboxError as error:
                outcome[0] = error
        self._accelerate.utils.broadcast_object_list(outcome)
        if isinstance(outcome[0], MultiboxError):
            raise outcome[0]
        return cast(Result, outcome[0])

    def sharing_gradients(self, module: nn.Module) -> nn.Module:
        return cast(nn.Module, self.accelerator.prepare_model(module))


@contextmanager
def joining_team(device: str | None) -> Iterator[Team]:
    """Accelerate's state belongs to the whole process, so a lone process stays clear of it."""
    if "LOCAL_RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        yield Team(torch_device(device))
        return
    team = _LaunchedTeam(device)
    yield team
    team.accelerator.end_training()  # not after an error: it would wait for the others, which wait for this one
