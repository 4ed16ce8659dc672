"""Video files: every frame, at its time, upright and in its colours. FFmpeg's own program is the reference."""

import struct

import av
import cv2
import numpy as np
import pytest

from multibox import Detector, OutputError, Source, SourceError, VideoWriter
from multibox.frames import HostFrame
from multibox.preprocess import preprocess
from support.cases import assert_same_detections
from support.models import ScriptedBackend, make_spec
from support.videos import difference, ffmpeg, picture, shown_by_ffmpeg, write_video

CLIPS = {"car-detection.mp4": 377, "bottle-detection.mp4": 1189, "one-by-one-person-detection.mp4": 1394}
CLIPS["book.mkv"] = 109


def scripted(**changes):
    spec = make_spec(**changes)
    scores = np.random.default_rng(0).random((spec.prior_count, 3), np.float32) ** 8
    return Detector(ScriptedBackend(spec, scores=scores))


def assert_network_saw(detector, result, shown, levels=1.5):
    """The fast path gave the network what the full-size picture would, and its boxes are in that picture's pixels."""
    expected = preprocess(HostFrame(shown, bgr=True), detector.spec).image
    assert difference(detector.backend.seen[result.index], expected) < levels
    assert difference(result.frame, shown) < levels
    assert len(result.detections)
    assert_same_detections(result.detections, scripted(resize=detector.spec.resize)(shown))


def until_failure(*sources):
    results = []
    with pytest.raises(SourceError) as failure:
        results.extend(scripted().stream(*sources))
    return results, str(failure.value)


def frames_that_decode(path):
    return (
        len(ffmpeg("-threads", 1, "-i", path, "-vsync", 0, "-s", "2x2", "-pix_fmt", "gray", "-f", "rawvideo", "-")) // 4
    )


def test_the_real_clips_give_every_frame_in_order(real_data):
    paths = {str(real_data("video") / name): count for name, count in CLIPS.items()}
    seen = {path: [] for path in paths}
    for result in (stream := scripted().stream(*paths)):
        seen[result.source].append((result.index, result.timestamp))
    for path, count in paths.items():
        indices, timestamps = zip(*seen[path], strict=True)
        assert indices == tuple(range(count))
        assert timestamps[0] == 0 < np.diff(timestamps).min()
        assert (stream.status()[path].state, stream.status()[path].dropped) == ("ended", 0)


def test_each_result_has_its_own_frames_detections(fast, tmp_path):
    clip = write_video(tmp_path / "a.mp4", map(picture, range(40)), crf=5)
    with Detector(fast.onnx, score=0.05, device="cpu", threads=3) as detector:
        results = list(detector.stream(clip))
        for index, result in enumerate(results):
            assert difference(result.frame, picture(index)) < 3
            assert_same_detections(result.detections, detector(result.picture.for_network(detector.spec)))
    assert len({result.detections.confidence[0] for result in results}) == 40


@pytest.mark.parametrize(
    ("layout", "matrix", "levels", "codec"),
    [
        ("yuv420p", "bt709", "tv", "libx264"),
        ("yuv420p", "bt709", "pc", "libx264"),
        ("yuv420p", "smpte170m", "tv", "libx264"),
        ("yuv420p", "bt470bg", "pc", "libvpx-vp9"),
        ("yuv420p", "smpte240m", "tv", "libx264"),
        ("yuv422p", "bt709", "tv", "libx264"),
        ("yuv444p", "bt709", "pc", "libx264"),
        ("yuv420p", "bt709", "tv", "libx265"),
        ("yuv420p10le", "bt2020nc", "tv", "libx265"),
        ("yuv420p10le", "bt709", "pc", "libx264"),
        ("yuvj420p", "bt470bg", "pc", "mjpeg"),
        ("yuyv422", "smpte170m", "tv", "rawvideo"),
    ],
)
def test_colours_follow_the_videos_range_and_matrix(tmp_path, layout, matrix, levels, codec):
    cv2.imwrite(str(tmp_path / "a.png"), picture())
    conversion = f"scale=out_color_matrix={matrix.replace('bt470bg', 'bt601')}:out_range={levels}"
    tags = "-pix_fmt", layout, "-colorspace", matrix, "-color_range", levels
    ffmpeg("-i", tmp_path / "a.png", "-vf", conversion, *tags, "-c:v", codec, "-crf", 1, "-q:v", 1, tmp_path / "a.mkv")
    [result] = (detector := scripted()).stream(tmp_path / "a.mkv")
    assert_network_saw(detector, result, picture(), levels=2.5)


@pytest.mark.parametrize(("layout", "codec"), [("bgr24", "rawvideo"), ("gray", "ffv1"), ("yuv420p", "ffv1")])
def test_other_layouts_and_odd_sizes(tmp_path, layout, codec):
    cv2.imwrite(str(tmp_path / "a.png"), picture(0, 321, 181))
    ffmpeg("-i", tmp_path / "a.png", "-pix_fmt", layout, "-c:v", codec, tmp_path / "a.avi")
    [result] = (detector := scripted()).stream(tmp_path / "a.avi")
    assert_network_saw(detector, result, shown_by_ffmpeg(tmp_path / "a.avi"), levels=2)
    result.frame[:] = 0
    assert result.picture.to_bgr().any()


def turned(path, a, b, c, d):
    """Set the display matrix in an MP4's track header, as phones do."""
    content = bytearray(path.read_bytes())
    struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16)
    path.write_bytes(content)
    return path


TURNS = [(a, 0, 0, d) for a in (1, -1) for d in (1, -1)] + [(0, b, c, 0) for b in (1, -1) for c in (1, -1)]


@pytest.mark.parametrize("matrix", TURNS)
@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_rotation_and_mirroring(tmp_path, matrix, resize):
    clip = turned(write_video(tmp_path / "a.mp4", [picture()] * 2, crf=1), *matrix)
    shown = shown_by_ffmpeg(clip)
    assert (matrix == (1, 0, 0, 1)) == (shown.shape == (180, 320, 3) and difference(shown, picture()) < 5)
    for result in (detector := scripted(resize=resize)).stream(clip):
        assert_network_saw(detector, result, shown)


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_a_video_on_its_side_keeps_its_fine_detail(tmp_path, resize):
    """A smooth picture would hide the blur of scaling twice."""
    grain = np.random.default_rng(0).integers(0, 256, (180, 320, 1), np.uint8).repeat(3, axis=2)
    clip = turned(write_video(tmp_path / "a.mp4", [grain], crf=1), 0, 1, -1, 0)
    [result] = (detector := scripted(resize=resize)).stream(clip)
    assert_network_saw(detector, result, shown_by_ffmpeg(clip), levels=5)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_variable_frame_rate(tmp_path, suffix):
    times = [0, 33, 100, 110, 3000, 3040, 3500]
    clip = write_video(tmp_path / f"a.{suffix}", map(picture, range(7)), times)
    assert [result.timestamp * 1000 for result in scripted().stream(clip)] == pytest.approx(times)


@pytest.mark.parametrize("suffix", ["avi", "h264", "flv", "mov"])
def test_containers_with_poor_clocks(tmp_path, suffix):
    clip = write_video(tmp_path / f"a.{suffix}", [picture()] * 30, bf=3)
    assert [result.timestamp * 25 for result in scripted().stream(clip)] == pytest.approx(range(30), abs=0.01)


def test_joined_recordings_of_two_sizes(tmp_path):
    sizes = [(320, 180)] * 40 + [(128, 256)] * 40
    for name, size in (("a.ts", sizes[0]), ("b.ts", sizes[-1])):
        write_video(tmp_path / name, [picture(0, *size)] * 40, crf=1)
    (tmp_path / "both.ts").write_bytes((tmp_path / "a.ts").read_bytes() + (tmp_path / "b.ts").read_bytes())
    results = list((detector := scripted()).stream(tmp_path / "both.ts"))
    assert [result.timestamp * 25 for result in results] == pytest.approx(range(80))
    for result, size in zip(results, sizes, strict=True):
        assert_network_saw(detector, result, picture(0, *size), levels=2.5)


@pytest.mark.parametrize(("cap", "indices"), [(5, range(0, 50, 5)), (25, range(50)), (100, range(50)), (0.1, [0])])
def test_max_fps_thins_a_file_by_its_own_clock(tmp_path, cap, indices):
    stream = scripted().stream(Source(write_video(tmp_path / "a.mkv", [picture()] * 50), max_fps=cap, name="a"))
    assert [result.index for result in stream] == list(indices)
    assert (stream.status()["a"].skipped, stream.status()["a"].dropped) == (50 - len(indices), 0)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("clip") / "whole.mp4", map(picture, range(100)), g=20, bf=2)


@pytest.mark.parametrize("share", [0.31, 0.5, 0.83])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", "-movflags faststart"),
        ("a.mp4", "-movflags frag_keyframe+empty_moov"),
        ("a.mkv", ""),
        ("a.avi", "-bsf:v h264_mp4toannexb"),
        ("a.flv", ""),
    ],
)
def test_a_cut_file_gives_what_decodes_and_says_where(clip, tmp_path, name, options, share):
    ffmpeg("-i", clip, "-c", "copy", *options.split(), cut := tmp_path / name)
    assert len(list(scripted().stream(cut))) == 100
    cut.write_bytes(cut.read_bytes()[: int(cut.stat().st_size * share)])
    results, message = until_failure(cut)
    assert 10 < frames_that_decode(cut) <= len(results) < 100
    assert f"{cut} is cut short: it breaks off at frame {len(results)} (" in message


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_damage_in_the_middle_is_passed_and_reported(clip, tmp_path, suffix):
    ffmpeg("-i", clip, "-c", "copy", broken := tmp_path / f"a.{suffix}")
    content = bytearray(broken.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 3000] = bytes(3000)
    broken.write_bytes(content)
    results, message = until_failure(broken)
    assert len(results) >= frames_that_decode(broken) > 70
    assert difference(results[-1].frame, picture(99)) < 5
    assert 35 < int(message.split(f"{broken} is damaged, first near frame ")[1].split()[0]) < 65


@pytest.mark.parametrize("packets", [1, 2, 5])
def test_damage_at_the_very_end_costs_no_good_frame(clip, tmp_path, packets):
    content = bytearray(clip.read_bytes())
    with av.open(clip) as container:
        for entry in container.streams.video[0].index_entries[-packets:]:
            content[entry.pos : entry.pos + entry.size] = b"\xff" * entry.size
    (broken := tmp_path / "a.mp4").write_bytes(content)
    results, message = until_failure(broken)
    assert (len(results), "is damaged" in message) == (100 - packets, True)


def test_whole_frames_lost_from_the_middle_are_reported(tmp_path):
    stream = write_video(tmp_path / "a.ts", map(picture, range(40)), g=1)
    with av.open(stream) as container:
        starts = [packet.pos for packet in container.demux(video=0)]
    stream.write_bytes(stream.read_bytes()[: starts[20]] + stream.read_bytes()[starts[23] :])
    ffmpeg("-i", stream, "-vsync", 0, "-c:v", "mjpeg", indexed := tmp_path / "a.avi")
    content = bytearray(indexed.read_bytes())
    middle = content.index(b"00dc", len(content) // 2)
    content[middle : middle + 8] = bytes(8)
    indexed.write_bytes(content)
    for path, frames in ((stream, 37), (indexed, 36)):
        results, message = until_failure(path)
        assert (len(results), f"{path} is damaged" in message) == (frames, True)


def test_a_raw_stream_has_its_own_frame_rate_and_plays_live_at_it(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=64x48:r=10:d=0.8", raw := tmp_path / "a.h264")
    assert [result.timestamp * 10 for result in scripted().stream(raw)] == pytest.approx(range(8))
    assert list(scripted().stream(Source(raw, live=True)))[-1].timestamp > 0.3


def test_a_writer_never_replaces_a_file_that_the_stream_reads(clip, tmp_path):
    (copy := tmp_path / "a.mp4").write_bytes(clip.read_bytes())
    with pytest.raises(OutputError, match="replace an input"), VideoWriter(copy) as writer:
        writer.write(next(scripted().stream({"door": clip, "yard": copy})))
    assert copy.read_bytes() == clip.read_bytes()


def test_sound_files_are_not_called_damaged(clip, tmp_path):
    ffmpeg("-ss", 1.1, "-i", clip, "-t", 1.5, "-c", "copy", tmp_path / "edited.mp4")
    ffmpeg("-i", clip, "-f", "lavfi", "-i", "sine=d=7", "-c:v", "copy", tmp_path / "longer audio.mkv")
    ffmpeg("-i", clip, "-c", "copy", "-output_ts_offset", 50, tmp_path / "late start.mkv")
    ffmpeg("-i", clip, "-c", "copy", tmp_path / "12:30 é.TS")
    (tmp_path / "tuned in.ts").write_bytes((tmp_path / "12:30 é.TS").read_bytes()[188 * 50 :])
    (tmp_path / "twice.ts").write_bytes((tmp_path / "12:30 é.TS").read_bytes() * 2)
    ffmpeg("-i", clip, "-vf", "setpts=25*PTS", "-r", 1, "-c:v", "flv1", tmp_path / "slow.flv")
    for count in (41, 42, 43):  # wrapping a raw stream gives times in decoding order
        raw = write_video(tmp_path / f"{count}.h264", [picture()] * count, bf=3)
        ffmpeg("-i", raw, "-c", "copy", raw.with_suffix(".mp4"))
    (tmp_path / "no suffix").write_bytes(clip.read_bytes())
    for path in tmp_path.iterdir():
        assert len(list(scripted().stream(path))) == frames_that_decode(f"file:{path}") > 30, path


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("notes.txt", "not a video or an image"),
        ("notes.mp4", "not a video or an image"),
        ("empty.mp4", "not a video or an image"),
        ("unfinished.mp4", "before its index"),
        ("song.mp3", "only audio"),
        ("song.mp4", "only audio"),
        ("with cover.mp3", "only audio"),
    ],
)
def test_what_is_no_video(clip, tmp_path, name, reason):
    path = tmp_path / name
    if "audio" in reason:
        cover = ("-i", clip, "-map", 0, "-map", 1, "-frames:v", 1, "-c:v", "png") if "cover" in name else ()
        ffmpeg("-f", "lavfi", "-i", "sine=d=1", *cover, path)
    else:
        path.write_bytes({"notes": b"Some notes.\n" * 500, "empty": b""}.get(path.stem, clip.read_bytes()[:20000]))
    results, message = until_failure(path, clip)
    assert len(results) == 100
    assert message.startswith(f"Cannot read {path}: ")
    assert reason in message
