"""How much memory is free, and how large a batch fits in it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from torch import Tensor
from torch.func import functional_call

from multibox.cpu_quota import cgroup_folders
from multibox_train.models.network import Network
from multibox_train.settings import MIN_BATCH
from multibox_train.team import Team

ROOT = Path("/")
GROUP_FILES = ("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")  # versions 2 and 1
CACHE_SHARE, STEP_SHARE = 0.25, 0.6
MAX_CACHE_BYTES = 2 << 30
COPIES_OF_WEIGHTS = 7  # gradients, two moments, the average, and a saved state while it is written
COPIES_OF_ACTIVATIONS = 2  # their gradients, and the allocator's waste
COPIES_IN_LOSS = 10  # arrays of priors by objects, and of priors by classes


def free_host_bytes(team: Team) -> int:
    """This process's share of the machine's free memory or, in a container, of what is left of its limit."""
    available: int = psutil.virtual_memory().available
    return max(0, min([available, *_room_in_control_groups()])) // team.local_size


def _room_in_control_groups() -> Iterator[int]:
    """What is left of each limit that Docker, Slurm or systemd has put on this process's group, or on one above it."""
    for folder in cgroup_folders("memory", ROOT):
        for limit_file, used_key in GROUP_FILES:
            with suppress(OSError, ValueError, KeyError):  # no such group in this namespace, or a limit of "max"
                used = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())[used_key]
                yield int((folder / limit_file).read_text()) - int(used)


def cache_bytes(team: Team) -> int:
    """For decoded photos."""
    return min(MAX_CACHE_BYTES, int(CACHE_SHARE * free_host_bytes(team)))


def largest_batch(network: Network, objects: int, team: Team) -> int:
    """An estimate, for photos with this many objects."""
    free = torch.cuda.mem_get_info(team.device)[0] if team.device.type == "cuda" else free_host_bytes(team)
    fixed = COPIES_OF_WEIGHTS * sum(weight.nbytes for weight in network.parameters())
    loss = COPIES_IN_LOSS * 4 * network.spec.prior_count * (objects + len(network.spec.labels))
    return int((STEP_SHARE * free - fixed) // (COPIES_OF_ACTIVATIONS * _activation_bytes(network) + loss))


def _activation_bytes(network: Network) -> int:
    """What the backward pass keeps of one photo, found on shapes alone."""
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        return kept.setdefault(id(tensor), tensor)

    weights = {name: weight.to("meta") for name, weight in (*network.named_parameters(), *network.named_buffers())}
    images = torch.empty((MIN_BATCH, network.spec.height, network.spec.width, 3), dtype=torch.uint8, device="meta")
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        functional_call(network, weights, images)
    return sum(tensor.nbytes for tensor in kept.values() if tensor.shape[:1] == images.shape[:1]) // len(images)
