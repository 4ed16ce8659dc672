"""Whatever is passed as a frame reaches the network as the same RGB pixels, or is refused."""

import struct

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from multibox import Detector, ImageError, Nv12, OptionError
from multibox.folders import find_images
from multibox.images import read_rgb
from support.cases import noise
from support.models import ScriptedBackend, make_spec

BGR = noise(90, 130, 3)
GREY = BGR[..., 0].copy()


def seen(frame, **options):
    backend = ScriptedBackend(make_spec())
    Detector(backend, **options)(frame)
    return backend.seen[0]


def resized(rgb):
    return cv2.resize(np.ascontiguousarray(rgb), (64, 48), interpolation=cv2.INTER_LINEAR)


@pytest.mark.parametrize(
    ("frame", "rgb"),
    [
        (BGR, BGR[..., ::-1]),
        (np.asfortranarray(BGR), BGR[..., ::-1]),
        (BGR[::-1, 3:99:2, ::-1], BGR[::-1, 3:99:2]),
        (np.broadcast_to(BGR[:1], BGR.shape), np.repeat(BGR[:1, :, ::-1], 90, axis=0)),
        (np.dstack((BGR, GREY)), BGR[..., ::-1]),
        (BGR.astype(np.uint16) * 257, BGR[..., ::-1]),
        (GREY, np.dstack([GREY] * 3)),
        (GREY[..., None], np.dstack([GREY] * 3)),
        (Image.fromarray(BGR), BGR),
        (Image.fromarray(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
        (BGR[:1, :1], BGR[:1, :1, ::-1]),
    ],
)
def test_every_layout_works(frame, rgb):
    np.testing.assert_array_equal(seen(frame), resized(rgb))


def test_color_applies_to_arrays_alone(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), BGR)
    np.testing.assert_array_equal(seen(BGR, color="rgb"), resized(BGR))
    for color in ("rgb", "bgr"):
        np.testing.assert_array_equal(seen(tmp_path / "a.png", color=color), resized(BGR[..., ::-1]))


def test_the_callers_frame_is_not_changed():
    frame = noise(48, 64, 3)
    seen(frame)
    np.testing.assert_array_equal(frame, noise(48, 64, 3))


def test_a_generator_may_reuse_its_buffer():
    def frames(buffer):
        for level in range(40):
            buffer.fill(level)
            yield buffer

    backend = ScriptedBackend(make_spec())
    assert len(Detector(backend, color="rgb").batch(frames(noise(48, 64, 3)))) == 40
    assert [image[0, 0, 0] for image in backend.seen] == list(range(40))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (BGR.astype(np.float32), "not float32"),
        (BGR.transpose(2, 0, 1), "shape"),
        (BGR[None], r"Detector\.batch"),
        (BGR[:0], "with pixels in it"),
        (BGR[..., :2], "shape"),
        (None, r"cv2\.imread"),
        (Image.new("RGB", (0, 0)), "no pixels"),
        ([[1]], "not a list"),
        ("missing.jpg", r"missing\.jpg"),
        (Nv12(noise(8, 8), noise(8, 8)), "NV12 planes"),
        (Nv12(noise(8, 8), noise(4, 8), "bt470"), "matrix"),
    ],
)
def test_bad_frames_are_refused(frame, message):
    with pytest.raises(ImageError, match=message):
        seen(frame)


@pytest.mark.parametrize("frames", [BGR, "photo.jpg", None])
def test_batch_refuses_a_single_frame(frames):
    with pytest.raises(OptionError, match="list of frames"):
        Detector(ScriptedBackend(make_spec())).batch(frames)


def test_nv12_converts_as_opencv_does():
    surface = noise(90, 80).clip(16, 235)
    ours = Nv12(surface[:60], surface[60:], "bt601").to_rgb()
    assert np.abs(ours.astype(int) - cv2.cvtColor(surface, cv2.COLOR_YUV2RGB_NV12)).max() <= 1


@pytest.mark.parametrize(("matrix", "full", "yuv"), [("bt709", False, (63, 102, 240)), ("bt601", True, (76, 85, 255))])
def test_nv12_red(matrix, full, yuv):
    frame = Nv12(np.full((2, 2), yuv[0], np.uint8), np.array([yuv[1:]], np.uint8), matrix, full)
    assert np.abs(frame.to_rgb().astype(int) - (255, 0, 0)).max() <= 1


def test_exif_rotation_is_applied_to_files_and_pil_images(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(BGR)).save(tmp_path / "turned 猫.png", exif=exif)
    np.testing.assert_array_equal(read_rgb(tmp_path / "turned 猫.png"), BGR)
    with Image.open(tmp_path / "turned 猫.png") as image:
        np.testing.assert_array_equal(seen(image), resized(BGR))


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_works_beside_a_mistyped_tag(tmp_path, orientation):
    tags = struct.pack("<HHII", 0x0112, 3, 1, orientation) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    Image.fromarray(BGR).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4))
    assert np.abs(read_rgb(tmp_path / "a.jpg").astype(int) - cv2.imread(str(tmp_path / "a.jpg"))[..., ::-1]).mean() < 1


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_truncated_file_is_refused(tmp_path, suffix, share):
    whole = cv2.imencode(suffix, BGR)[1].tobytes()
    (path := tmp_path / f"cut{suffix}").write_bytes(whole[: int(len(whole) * share)])
    with pytest.raises(ImageError, match=f"cut{suffix}"):
        read_rgb(path)


def test_folders_give_their_images_in_any_letter_case(tmp_path):
    for name in ("b.JPG", "a/c.png", "notes.txt", "._b.JPG", ".thumbnails/d.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images([tmp_path]) == [tmp_path / "a/c.png", tmp_path / "b.JPG"]


def test_linked_folders_are_followed_once(tmp_path):
    for name in ("elsewhere", "data"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere/a.jpg").touch()
    (tmp_path / "data/images").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    assert find_images([tmp_path / "data"]) == [tmp_path / "data/images/a.jpg"]


@pytest.mark.filterwarnings("error")
def test_real_files_read_as_opencv_reads_them(real_data):
    for path in find_images([real_data("images")]):
        assert np.abs(read_rgb(path).astype(int) - cv2.imread(str(path))[..., ::-1]).mean() < 0.6, path


@pytest.mark.parametrize("tag", range(1, 9))
@pytest.mark.parametrize("progressive", [False, True])
def test_a_large_jpeg_gives_pillows_pixels(tmp_path, tag, progressive):
    exif = Image.Exif()
    exif[0x0112] = tag
    coarse = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    Image.fromarray(coarse).resize((1201, 903)).save(path := tmp_path / "a.jpg", exif=exif, progressive=progressive)
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_rgb(path), ImageOps.exif_transpose(image))
    path.write_bytes(path.read_bytes()[:-20000])
    with pytest.raises(ImageError, match=r"a\.jpg: .*truncated"):
        read_rgb(path)
