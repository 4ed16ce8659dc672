"""Reading and writing image files."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import cv2
import numpy as np

from multibox.arrays import Pixels
from multibox.errors import ImageError, OutputError
from multibox.orientation import BY_EXIF_TAG, Orientation
from multibox.outputs import write_atomically

if TYPE_CHECKING:
    from PIL.Image import Image

SIDEWAYS = tuple(tag for tag, turn in BY_EXIF_TAG.items() if turn.transposed)
JPEG_START, JPEG_END, PNG_START = b"\xff\xd8\xff", b"\xff\xd9", b"\x89PN"
LARGE_PIXELS = 1_000_000
OPENCV_DECODES_RGB = hasattr(cv2, "IMREAD_COLOR_RGB")  # from 4.11, which is newer than a Jetson's
MAX_PIXELS = 2**28  # a phone's largest photo has 200 million
MAX_FILE_BYTES = 2**31

_changing_pillows_limit = threading.Lock()


def is_image(path: Path) -> bool:
    """By its first bytes, whatever its name."""
    if not path.is_file():  # looking into a pipe would use up its start
        return False
    with suppress(ImageError), _opened(path) as (_, image):
        return image.format != "MPEG"
    return False


def read_rgb(path: Path) -> Pixels:
    """[H,W,3] RGB, upright as its EXIF orientation says."""
    with _opened(path) as (file, image):  # unlike OpenCV, Pillow refuses a truncated file instead of padding it
        large = OPENCV_DECODES_RGB and image.width * image.height > LARGE_PIXELS and file.seekable()
        if large and image.format in ("JPEG", "MPO") and image.mode == "RGB" and _jpeg_ends(file):
            # The same pixels, without Pillow's two further copies under the interpreter lock.
            pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
            if pixels is not None:
                return _orientation(image).upright(np.asarray(pixels))
        return pil_to_rgb(image, path)


def upright_size(path: Path, decode: bool = False) -> tuple[int, int]:
    """The (width, height) of `read_rgb`'s result, or its error for a file that is no image or was cut short.

    That takes only the two ends of a sound file. With `decode`, damage in between is found too.
    """
    from PIL import ExifTags, Image

    with _opened(path) as (file, image):
        width, height = image.size
        if image.format in ("JPEG", "MPO"):
            if decode or not _jpeg_ends(file):
                image.draft(None, (1, 1))  # an eighth of the size, but from every byte
                image.load()
            turned = image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS
            return (height, width) if turned else (width, height)
        # The base class's getexif, because PNG's own decodes the picture to reach the chunks after it.
        plain = image.mode != "F" and Image.Image.getexif(image).get(ExifTags.Base.Orientation) not in SIDEWAYS
        if decode or not plain or (image.format == "PNG" and not _png_ends_plainly(file)):
            height, width = read_rgb(path).shape[:2]
        return width, height


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BinaryIO, "Image"]]:
    """With only its header read, and that within the limits."""
    from PIL import Image, PngImagePlugin

    with _decoding(path), path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
            raise ImageError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes for an image. Scale it down.")
        # Image.open refuses a phone's largest photos, by a limit that belongs to the whole application.
        readers: dict[bytes, Callable[[BinaryIO], Image.Image]]
        readers = {JPEG_START: _open_jpeg, PNG_START: PngImagePlugin.PngImageFile}
        reader = readers.get(file.peek()[:3] * file.seekable(), Image.open)
        with reader(file) as image:
            if image.width * image.height > MAX_PIXELS:
                size = f"{image.width}x{image.height}"
                raise ImageError(f"{path} is {size}, over the limit of {MAX_PIXELS:,} pixels. Scale it down or cut it.")
            if image.format == "EPS":  # Pillow would have Ghostscript run it
                raise ValueError("it is a PostScript program")
            yield file, image


def _open_jpeg(file: BinaryIO) -> "Image":
    """Pillow 13 applies its limit in this reader too. It is raised only for a header that needs it."""
    from PIL import Image, JpegImagePlugin

    with suppress(Image.DecompressionBombError, Image.DecompressionBombWarning):
        return JpegImagePlugin.JpegImageFile(file)
    file.seek(0)
    with _changing_pillows_limit:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, 2 * MAX_PIXELS  # so that ours refuses first
        try:
            return JpegImagePlugin.JpegImageFile(file)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def last_bytes(file: BinaryIO, start: int = 0) -> bytes:
    """A file's last 4 KiB, but nothing before the offset `start`."""
    file.seek(max(start, file.seek(0, os.SEEK_END) - 4096))
    return file.read()


def _jpeg_ends(file: BinaryIO) -> bool:
    """`file` stands after the header, whose thumbnail has an end marker of its own. Phones add data after the end."""
    pixels_start = file.tell()
    if JPEG_END in last_bytes(file, pixels_start):
        return True
    file.seek(pixels_start)
    return JPEG_END in file.read()


def _png_ends_plainly(file: BinaryIO) -> bool:
    tail = last_bytes(file)
    return b"IEND" in tail and b"eXIf" not in tail


def pil_to_rgb(image: "Image", origin: Path | None = None) -> Pixels:
    with _decoding(origin or getattr(image, "filename", "") or "the PIL image"):
        image.load()
        turn = _orientation(image)
        if not image.width or not image.height:
            raise ValueError("it has no pixels")
        if image.mode == "F":
            raise ValueError("its pixels are floats, whose range is unknown")
        if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip at 255
            grey = (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
            return turn.upright(np.repeat(grey[..., None], 3, axis=2))
        if image.mode == "P":  # straight to RGB, Pillow warns about a palette's transparency
            image = image.convert("RGBA")
        return turn.upright(np.asarray(image if image.mode == "RGB" else image.convert("RGB")))


def _orientation(image: "Image") -> Orientation:
    """Not by ImageOps.exif_transpose: it also rewrites the other tags, and fails on any of an unusual type."""
    from PIL import ExifTags

    return BY_EXIF_TAG.get(image.getexif().get(ExifTags.Base.Orientation, 1), Orientation())


@contextmanager
def _decoding(origin: Path | str) -> Iterator[None]:
    from PIL import Image, UnidentifiedImageError

    try:
        yield
    except ImageError:
        raise
    except FileNotFoundError as error:
        raise ImageError(f"{origin} does not exist. Check the path.") from error
    except (Image.DecompressionBombError, MemoryError) as error:
        raise ImageError(f"Cannot read {origin}: {str(error) or 'Out of memory.'} Scale it down or cut it.") from error
    except Exception as error:  # Pillow's readers meet damage with errors of many types
        unknown = isinstance(error, UnidentifiedImageError)
        reason = "it is not an image" if unknown else getattr(error, "strerror", None) or error
        raise ImageError(f"Cannot read {origin}: {reason}. Use a whole JPEG, PNG or other common image.") from error


def check_image_output(path: Path) -> None:
    if not cv2.haveImageWriter(f"image{path.suffix}"):
        raise OutputError(f"Cannot write {path}: end its name in .jpg or .png.")


def write_image(path: Path, bgr: Pixels) -> None:
    check_image_output(path)
    write_atomically(path, cv2.imencode(path.suffix, bgr)[1].tobytes())
