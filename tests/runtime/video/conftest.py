import pytest

from multibox import Detector


@pytest.fixture(scope="module")
def detector(fast):
    with Detector(fast.onnx, device="cpu", threads=1) as detector:
        yield detector
