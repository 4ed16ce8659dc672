"""GPU decoding. With no GPU, stand-in surfaces check our strides and waits, and nothing about NVDEC itself."""

import itertools
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from multibox import Detector, ImageError, Nv12, OptionError, SourceError
from multibox.frames import HostFrame
from multibox.orientation import Orientation
from multibox.preprocess import preprocess
from multibox.video.nvdec import DEFAULT_STREAM, SurfacePicture
from support.cases import assert_same_detections, noise, random_outputs, scripted_pipeline
from support.models import ScriptedBackend, make_spec
from support.videos import difference, picture, write_video


def surface(device, y, uv, layout):
    """A frame as FFmpeg leaves it: padded rows, still being filled on the default stream."""
    from standins.frames import InterfaceFrame

    device.new_queue(DEFAULT_STREAM)
    planes = []
    for samples in (y, uv):
        wide = samples.reshape(len(samples), -1)
        stored = np.pad(wide if layout == "nv12" else wide.astype("<u2") << 8 | 0xC0, ((0, 0), (0, 6)))
        frame = InterfaceFrame(device, stored)
        device.queues[DEFAULT_STREAM].put(device.queues[frame.stream].run)
        height, width = samples.shape[:2]
        planes.append(SimpleNamespace(buffer_ptr=frame.base, line_size=stored.strides[0], width=width, height=height))
    formats = {"format": SimpleNamespace(name="cuda"), "sw_format": SimpleNamespace(name=layout)}
    return SimpleNamespace(planes=planes, colorspace=1, color_range=2, **formats)


@pytest.mark.parametrize("layout", ["nv12", "p010le"])
@pytest.mark.parametrize("turn", [Orientation(*turn) for turn in itertools.product((False, True), repeat=3)])
def test_the_kernels_read_a_surface_upright_and_in_place(standin, layout, turn):
    outputs, y, uv = random_outputs("sparse", 1), noise(60, 100), noise(30, 50, 2, seed=1)
    shown = turn.upright(Nv12(y, uv, "bt709", full_range=True).to_rgb())
    with Detector(pipeline := scripted_pipeline(*outputs)) as detector:
        standin.calls.clear()
        found = detector(SurfacePicture(surface(standin, y, uv, layout), turn, Fraction(1)).for_network(outputs[0]))
        expected = preprocess(HostFrame(shown, bgr=False), outputs[0]).image
        assert np.abs(pipeline.executor.images[0].astype(int) - expected).max() <= 1
    assert_same_detections(found, Detector(ScriptedBackend(*outputs))(shown))


def test_a_surface_that_the_kernels_cannot_read(standin):
    frame = surface(standin, noise(4, 4), noise(2, 2, 2), "yuv444p")
    with pytest.raises(ImageError, match="yuv444p"):
        SurfacePicture(frame, Orientation(), Fraction(1)).for_network(make_spec())


def test_gpu_decoding_never_falls_back_to_the_cpu(no_gpu, standin, tmp_path):
    clip = write_video(tmp_path / "a.mp4", [picture()])
    with pytest.raises(OptionError, match="needs the CUDA pipeline"):
        Detector(ScriptedBackend(make_spec())).stream(clip, gpu_decode=True)
    with (
        Detector(scripted_pipeline(make_spec())) as detector,
        pytest.raises(SourceError, match=r"Cannot decode .* cuda:0"),
    ):
        next(detector.stream(clip, gpu_decode=True))


def test_nvdec_gives_the_cpus_frames(real_gpu, tmp_path):
    clip = write_video(tmp_path / "a.mp4", map(picture, range(60)), crf=5)
    with Detector(pipeline := scripted_pipeline(spec := make_spec())) as detector:
        results = list(detector.stream(clip, gpu_decode=True))
        assert len(results) == 60
        for index, result in enumerate(results):
            detector(result.picture.for_network(spec))
            assert difference(pipeline.executor.images[0], preprocess(HostFrame(picture(index), True), spec).image) < 3
            assert difference(result.frame, picture(index)) < 3
