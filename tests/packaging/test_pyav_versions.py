"""What PyAV's releases do differently."""

import av

from multibox import Detector
from support.models import ScriptedBackend, make_spec
from support.videos import picture, write_video


def test_a_videos_tags_need_not_be_utf8(tmp_path):
    path = write_video(tmp_path / "clip.mkv", map(picture, range(3)))
    content = path.read_bytes()
    assert b"Lavf" in content
    path.write_bytes(content.replace(b"Lavf", b"Caf\xe9"))
    assert len(list(Detector(ScriptedBackend(make_spec())).stream(path))) == 3


def test_doctor_objects_to_a_release_that_the_extra_leaves_out(cli, monkeypatch):
    monkeypatch.setattr(av, "__version__", "19.2.0")
    assert "skips ca_file" in cli("doctor", "--json").stdout
