"""Every failure that a user can cause. Each message names the cause and the fix."""


class MultiboxError(Exception):
    """The base of all multibox errors."""


class ModelError(MultiboxError):
    """A checkpoint, ONNX file or engine is missing, damaged, or not meant for this use."""


class ImageError(MultiboxError, ValueError):
    """An image file or a frame cannot be used."""


class SourceError(MultiboxError):
    """A video, a camera or another source of frames cannot be read, or only in part."""


class DataError(MultiboxError):
    """A labelled data set cannot be used."""


class DeviceError(MultiboxError):
    """The device is absent, out of memory, or failed."""


class OptionError(MultiboxError, ValueError):
    """An argument is out of range, or contradicts another."""


class OutputError(MultiboxError):
    """A result cannot be written where it was asked for."""


class ParityError(MultiboxError):
    """Two forms of one model give different answers."""


class MissingExtraError(MultiboxError, ImportError):
    """An optional library is not installed."""
