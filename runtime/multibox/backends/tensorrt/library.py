"""The installed TensorRT, and the errors that it reports only to its logger."""

import logging
import threading
from collections import deque
from typing import Any, Literal

from multibox.cuda.context import OUT_OF_MEMORY
from multibox.errors import DeviceError, MissingExtraError, MultiboxError
from multibox.extras import install_command, is_installed, require

log = logging.getLogger("multibox")

LibraryName = Literal["tensorrt", "tensorrt_rtx"]
EXTRAS: dict[LibraryName, str] = {"tensorrt": "gpu", "tensorrt_rtx": "rtx"}
OLDEST_TENSORRT = (10, 3)

# TensorRT keeps the first logger that it is given for the life of the process, so there must be only one.
_loaded: dict[LibraryName, "Library"] = {}
_loading = threading.Lock()


class Library:
    def __init__(self, name: LibraryName) -> None:
        self.name, self.is_rtx = name, name == "tensorrt_rtx"
        self.api = api = require(name, EXTRAS[name])
        self.version: str = api.__version__
        if not self.is_rtx and tuple(map(int, self.version.split(".")[:2])) < OLDEST_TENSORRT:
            raise MissingExtraError(f"TensorRT {self.version} is too old. Install 10.3 or later (JetPack 6.1).")
        errors: deque[str] = deque(maxlen=8)

        class Logger(api.ILogger):  # type: ignore[misc, name-defined]
            def log(self, severity: Any, message: str) -> None:
                if severity in (api.ILogger.ERROR, api.ILogger.INTERNAL_ERROR):
                    errors.append(message.strip())
                log.debug("TensorRT: %s", message)

        self.logger, self.errors = Logger(), errors

    def __str__(self) -> str:
        return f"{'TensorRT-RTX' if self.is_rtx else 'TensorRT'} {self.version}"

    @property
    def rtx_targets(self) -> dict[str, Any]:
        """The architectures that TensorRT-RTX supports, by names such as "sm89"."""
        members = self.api.ComputeCapability.__members__
        return {name.lower(): value for name, value in members.items() if name.startswith("SM")}

    def supports(self, arch: str) -> bool:
        return not self.is_rtx or arch in self.rtx_targets

    def check_supports(self, arch: str) -> None:
        """TensorRT-RTX would build for the GPU at hand without complaint, and then refuse to load the result."""
        if not self.supports(arch):
            raise DeviceError(
                f"{self} supports {', '.join(self.rtx_targets)}, not {arch}. "
                f"For other GPUs, build on the GPU with TensorRT: {install_command('gpu')}"
            )

    def start(self, root_class: Any) -> Any:
        """A `Builder` or a `Runtime`."""
        try:
            return root_class(self.logger)
        except TypeError as error:  # how the bindings report that TensorRT made none
            raise self.failure(DeviceError, "start") from error

    def failure(self, kind: type[MultiboxError], action: str) -> MultiboxError:
        """An error that quotes what TensorRT has logged since the last one."""
        reason = " ".join(dict.fromkeys(self.errors)) or "it gave no reason"
        self.errors.clear()
        if "outofmemory" in reason.lower().replace(" ", ""):
            return DeviceError(f"{OUT_OF_MEMORY} {self} says: {reason}")
        return kind(f"{self} cannot {action}: {reason.rstrip('.')}.")


def load_library(name: LibraryName) -> Library:
    with _loading:
        if name not in _loaded:
            _loaded[name] = Library(name)
        return _loaded[name]


def installed_library() -> Library:
    """TensorRT where it is installed, else TensorRT-RTX."""
    for name in EXTRAS:
        if is_installed(name):
            return load_library(name)
    raise MissingExtraError(
        f"TensorRT is not installed. Install it: {install_command('gpu')}, or the rtx extra to build with no GPU."
    )
