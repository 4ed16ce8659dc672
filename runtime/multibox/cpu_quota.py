"""A container's limit on CPU time. The system still shows it every core, and throttles a thread for each."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def cpu_quota(root: Path = Path("/")) -> float | None:
    """How many cores' worth of time this process may use: the tightest limit of its cgroups and their parents."""
    quotas = []
    for folder in cgroup_folders("cpu", root):
        for names in (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")):  # cgroup v2, v1
            with suppress(OSError, ValueError):  # v2 writes "max" for no limit, and v1 writes -1
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if quota > 0 and period > 0:
                    quotas.append(quota / period)
    return min(quotas, default=None)


def cgroup_folders(controller: str, root: Path) -> Iterator[Path]:
    """The walk ends at the mount itself, which is where a container finds its own group, whatever the group's path."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            mount, group = root / "sys/fs/cgroup" / (controller if controllers else ""), PurePosixPath(path.lstrip("/"))
            yield from (mount / folder for folder in (group, *group.parents))
