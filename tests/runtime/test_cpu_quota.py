import pytest

from multibox import devices
from multibox.cpu_quota import cpu_quota


def version_1(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": f"{quota}\n", f"cpu/{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        ("0::/pod/app", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "max 100000"}, 2),
        ("0::/pod/app", {"pod/cpu.max": "400000 100000", "pod/app/cpu.max": "50000 50000"}, 1),
        ("0::/app", {"other/cpu.max": "100000 100000"}, None),
        ("3:cpuset:/other\n2:cpu,cpuacct:/app\n0::/", version_1("app", 300000) | version_1("other", 100000), 3),
        ("2:cpu,cpuacct:/docker/f00d", version_1(".", 50000), 0.5),
        ("2:cpu:/", version_1(".", -1), None),
        ("nonsense", {"cpu.max": "1 0"}, None),
        (None, {}, None),
    ],
)
def test_the_tightest_quota_is_found(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(("quota", "threads"), [(None, 6), (0.5, 1), (2.5, 2), (32, 6)])
def test_the_default_threads_fit_the_quota(monkeypatch, quota, threads):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(6), raising=False)
    monkeypatch.setattr(devices, "cpu_quota", lambda: quota)
    assert devices.thread_count(None) == threads


def test_torch_keeps_to_the_quota(monkeypatch):
    from multibox_train import torch_backend

    counts = [64]
    monkeypatch.setattr(torch_backend.torch, "get_num_threads", lambda: counts[-1])
    monkeypatch.setattr(torch_backend.torch, "set_num_threads", counts.append)
    for module in ("multibox.devices", "multibox_train.torch_backend"):
        monkeypatch.setattr(f"{module}.cpu_quota", lambda: 1.5)
    torch_backend.use_threads(None)
    torch_backend.use_threads(3)
    assert counts == [64, 1, 3]
