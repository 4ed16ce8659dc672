"""The pipeline's bookkeeping. Tests that take `standin` inspect or break the driver; the others also run on a GPU."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from multibox import Detector, DeviceError, ImageError, ModelError, Nv12, OptionError
from support.cases import assert_same_detections, check_resizing, noise, random_outputs, scripted_pipeline
from support.models import ScriptedBackend

pytest.importorskip("cuda.bindings")
from standins.device import Error, OutOfMemoryError
from standins.frames import DlpackFrame, InterfaceFrame

FRAME = noise(70, 90, 3)
OUTPUTS = random_outputs("sparse", 0)


def test_one_graph_a_batch_size_and_nothing_allocated_per_frame(standin, fast):
    with Detector(fast.onnx) as detector:
        detector(FRAME)
        detector.batch([FRAME] * 3)
        assert standin.calls.count("cuGraphInstantiate") == 2
        standin.calls.clear()
        for seed, size in enumerate([(30, 40), (500, 20), (100, 100)]):
            frame = InterfaceFrame(standin, noise(*size, 3, seed=seed))
            detector(frame)
            detector.batch([frame, FRAME, frame])
    assert standin.calls.count("cuGraphLaunch") == 6
    per_frame = {"cuEventRecord", "cuStreamWaitEvent", "cuPointerGetAttribute", "memcpy_htod_async"}
    assert set(standin.calls) == {"cuGraphLaunch", "Stream.synchronize", *per_frame}


def test_thresholds_change_without_a_new_graph(gpu):
    pipeline = scripted_pipeline(*OUTPUTS)
    for score, iou in ((0.5, 0.5), (0.05, 0.1), (0.9, 1)):
        expected = Detector(ScriptedBackend(*OUTPUTS), score=score, iou=iou)(FRAME)
        assert_same_detections(Detector(pipeline, score=score, iou=iou)(FRAME), expected)
    pipeline.close()


def test_unwanted_classes_take_no_place_under_the_cap(gpu):
    spec, offsets, scores = random_outputs("many survivors", 0)
    pipeline = scripted_pipeline(spec, offsets, scores)
    for wanted in ([2, 5], range(9), [0]):
        classes = None if len(wanted) == 9 else [spec.labels[index] for index in wanted]
        expected = Detector(ScriptedBackend(spec, offsets, scores * np.isin(range(9), wanted).astype("f4")))(FRAME)
        assert len(expected) == spec.max_detections
        for backend in (pipeline, ScriptedBackend(spec, offsets, scores)):
            assert_same_detections(Detector(backend, classes=classes)(FRAME), expected)
    pipeline.close()


def test_refused_capture_gives_the_same_result(standin, fast):
    with Detector(fast.onnx, score=0.05) as detector:
        expected = detector(FRAME)
    standin.refuse_capture = True
    standin.calls.clear()
    with Detector(fast.onnx, score=0.05) as detector:
        for _ in range(2):
            assert_same_detections(detector(FRAME), expected, pixels=0)
        assert detector.time_stages([FRAME])["network"] > 0
    assert len(expected)
    assert "cuGraphLaunch" not in standin.calls


@pytest.mark.parametrize(("refusals", "captured"), [(1, True), (3, False)])
def test_a_refused_capture_is_tried_again_but_not_for_ever(standin, refusals, captured):
    with Detector(scripted_pipeline(*OUTPUTS)) as detector:
        for call in range(5):
            standin.refuse_capture = call < refusals
            detector(FRAME)
    assert ("cuGraphLaunch" in standin.calls) == captured


def test_the_next_batch_is_uploaded_before_the_last_is_waited_for(standin, fast):
    frames = [noise(40, 50, 3, seed=seed) for seed in range(24)]
    with Detector(fast.onnx, score=0.05) as detector:
        expected = [detector(frame) for frame in frames]
        detector.batch(frames[:8])
        standin.calls.clear()
        found = detector.batch(frames)
        first_wait = standin.calls.index("Stream.synchronize")
        assert standin.calls[:first_wait].count("memcpy_htod_async") == 16
    for one, other in zip(found, expected, strict=True):
        assert_same_detections(one, other, score=1e-5)


@pytest.mark.parametrize("kind", ["named stream", "no stream", "dlpack"])
def test_a_frame_is_not_read_before_its_producer_is_done(standin, kind):
    pixels = noise(100, 120, 3)[5:90, 7:100:2]
    frame = (
        DlpackFrame(standin, pixels) if kind == "dlpack" else InterfaceFrame(standin, pixels, 0, kind != "no stream")
    )
    check_resizing([pixels], [frame])


def test_negative_strides(standin):
    pixels = noise(100, 120, 3)[::-1, ::-1, ::-1]
    check_resizing([pixels], [InterfaceFrame(standin, pixels)])


@pytest.mark.parametrize("wrap", [InterfaceFrame, DlpackFrame])
def test_bad_device_frames_are_refused(standin, wrap):
    with Detector(scripted_pipeline(*OUTPUTS)) as detector:
        for frame, message in [
            (wrap(standin, np.zeros((8, 8, 3), np.float32)), "uint8"),
            (wrap(standin, noise(3, 8, 8)), "shape"),
            (wrap(standin, FRAME, gpu=1), "on cuda:1"),
            (Nv12(wrap(standin, noise(8, 8)), wrap(standin, noise(3, 8))), "NV12 planes"),
            (Nv12(wrap(standin, noise(8, 8)), noise(4, 8)), "both on the GPU"),
        ]:
            with pytest.raises(ImageError, match=message):
                detector.batch([FRAME] * 5 + [frame])
        assert len(detector(FRAME))


def test_a_host_pointer_is_not_taken_for_a_device_one(gpu):
    class Liar:
        __cuda_array_interface__ = FRAME.__array_interface__

    with Detector(scripted_pipeline(*OUTPUTS)) as detector, pytest.raises(ImageError, match="CUDA does not know"):
        detector(Liar())


def test_a_host_backend_refuses_device_frames(gpu):
    with pytest.raises(ImageError, match="on a GPU"):
        Detector(ScriptedBackend(*OUTPUTS))(gpu.put(FRAME))


def test_a_chosen_gpu(standin, fast):
    with Detector(fast.onnx, device="cuda:1") as detector:
        detector(InterfaceFrame(standin, FRAME, gpu=1))
        assert detector.backend.device == "cuda:1 (Stand-in B)"
        assert {standin.owners[address] for address in standin.memory} == {1}
    with pytest.raises(DeviceError, match="no cuda:2"):
        Detector(fast.onnx, device="cuda:2")


def test_threads_share_a_detector_and_any_may_close_it(gpu):
    frames = [noise(30 + 9 * seed, 200 - 7 * seed, 3) for seed in range(16)]
    expected = Detector(ScriptedBackend(*OUTPUTS)).batch(frames)
    with ThreadPoolExecutor(8) as pool:
        detector = pool.submit(lambda: Detector(scripted_pipeline(*OUTPUTS))).result()
        found = list(pool.map(lambda index: detector.batch([frames[index]] * (1 + index % 6)), range(16)))
    detector.close()
    for several, one in zip(found, expected, strict=True):
        for each in several:
            assert_same_detections(each, one)


def test_a_generator_of_frames_may_use_the_detector(gpu):
    with Detector(scripted_pipeline(*OUTPUTS)) as detector:
        found = detector.batch(FRAME[: 20 + len(detector(FRAME))] for _ in range(9))
    assert len(found) == 9


def test_results_belong_to_the_caller(gpu):
    with Detector(scripted_pipeline(*OUTPUTS)) as detector:
        first = detector(FRAME)
        detector(noise(500, 20, 3))
    assert_same_detections(first, Detector(ScriptedBackend(*OUTPUTS))(FRAME))


def test_use_after_close_is_an_error(gpu):
    pipeline = scripted_pipeline(*OUTPUTS)
    pipeline.close()
    pipeline.close()
    with pytest.raises(OptionError, match="closed"):
        Detector(pipeline)(FRAME)


def test_a_forgotten_detector_is_released(standin, fast):
    Detector(fast.onnx)(FRAME)
    gc.collect()
    standin.assert_clean()


def test_stages_are_timed(gpu):
    with Detector(scripted_pipeline(*OUTPUTS)) as detector:
        stages = detector.time_stages([FRAME, gpu.put(FRAME)])
    assert list(stages) == ["prepare", "preprocess", "network", "postprocess", "download"]
    assert min(stages.values()) > 0


def test_out_of_memory_is_a_clear_error(standin, fast):
    Detector(fast.onnx).close()
    for call in (
        "mem_alloc",
        "pagelocked_empty",
        "cuEventCreate",
        "deserialize_cuda_engine",
        "create_execution_context",
    ):
        standin.failures[call] = OutOfMemoryError()
        with pytest.raises(DeviceError, match="out of memory"), Detector(fast.onnx) as detector:
            detector(FRAME)


def test_any_driver_call_may_fail_and_everything_is_still_released(standin, fast):
    def use():
        with Detector(fast.onnx) as detector:
            detector.batch([FRAME, InterfaceFrame(standin, FRAME)])
            detector.time_stages([FRAME])

    use()
    standin.assert_clean()
    standin.calls.clear()
    use()
    standin.assert_clean()
    refused = 0
    for number in range(1, len(standin.calls) + 1):
        standin.calls.clear()
        standin.failures = {number: Error("planted")}
        try:
            use()
        except (DeviceError, ImageError, ModelError):
            refused += 1
            standin.assert_clean()  # while the exception and its frames are still alive
        standin.assert_clean()
    assert refused > 40


def test_the_detector_works_after_a_failed_call(standin, fast):
    with Detector(fast.onnx, score=0.05) as detector:
        expected = detector(FRAME)
        standin.failures["cuGraphLaunch"] = Error()
        with pytest.raises(DeviceError):
            detector(noise(20, 20, 3))
        assert_same_detections(detector(FRAME), expected, pixels=0)
