from pathlib import Path
from types import SimpleNamespace

import pytest

from multibox_tools.picture_paths import picture_paths, video_paths


@pytest.mark.parametrize("word", ["猫", "кот", "बिल्ली", "แมวน้ำ", "cafe\N{COMBINING ACUTE ACCENT}"])
def test_names_keep_their_letters_in_any_script(word):
    out, photo = Path("out"), Path(f"{word} (1).jpg")
    feed = SimpleNamespace(name="clip", source=SimpleNamespace(name=f"{word}: 1"))
    assert video_paths([feed], out) == {"clip": out / f"{word}-1.mp4"}
    assert picture_paths([photo], out) == {photo: out / photo}
