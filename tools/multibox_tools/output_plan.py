"""What each `detect --out` means, settled before any work: never on an input, and never two in one place."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from multibox import OutputError
from multibox.extras import require
from multibox.folders import IMAGE_SUFFIXES
from multibox.images import check_image_output
from multibox.outputs import check_writable, file_identity
from multibox.video.records import CsvWriter, JsonLinesWriter, RecordWriter
from multibox.video.sources import Feed
from multibox.video.writer import WRITTEN_SUFFIXES
from multibox_tools.picture_paths import picture_paths, video_paths

RECORD_WRITERS: dict[str, type[RecordWriter]] = {".jsonl": JsonLinesWriter, ".csv": CsvWriter}


@dataclass(frozen=True)
class Output:
    """One `--out`. pictures: by image. videos: by source's name, where None takes every result."""

    path: Path
    records: type[RecordWriter] | None = None
    pictures: dict[Path, Path] = field(default_factory=dict)
    videos: dict[str | None, Path] = field(default_factory=dict)


def plan_outputs(outs: tuple[str, ...], feeds: list[Feed], model: Path) -> list[Output]:
    outputs = [_plan(out, feeds) for out in outs]
    if outputs:
        _refuse_clashes(outputs, [model, *(path for feed in feeds for path in feed.paths)])
    if any(output.videos for output in outputs):
        require("av", "video")
    return outputs


def _plan(out: str, feeds: list[Feed]) -> Output:
    path = Path(out)
    suffix = "" if os.path.isdir(path) or out.endswith(("/", os.sep)) else path.suffix.lower()  # noqa: PTH112
    images = [image for feed in feeds if feed.kind == "images" for image in feed.paths]
    moving = [feed for feed in feeds if feed.kind != "images"]
    if suffix in RECORD_WRITERS:
        return Output(path, records=RECORD_WRITERS[suffix])
    if suffix in WRITTEN_SUFFIXES:
        if len(feeds) > 1:
            raise OutputError(f"{path} can hold one source, and there are {len(feeds)}. Name a folder.")
        return Output(path, videos={None: path})
    if suffix in IMAGE_SUFFIXES:
        if moving or len(images) > 1:
            held = f"{moving[0].name} is a video" if moving else f"there are {len(images)} images"
            raise OutputError(f"{path} can hold one picture, and {held}. Name a folder, or a video such as boxes.mp4.")
        check_image_output(path)
        return Output(path, pictures={images[0]: path})
    if re.fullmatch(r"\.[a-z]\w{1,4}", suffix):
        raise OutputError(
            f"--out takes a folder, a picture's name such as boxes.jpg, or a name that ends in one of "
            f"{', '.join([*WRITTEN_SUFFIXES, *RECORD_WRITERS])}, not {path}. For JSON on standard output, use --json."
        )
    return Output(path, pictures=picture_paths(images, path), videos=dict(video_paths(moving, path).items()))


def _refuse_clashes(outputs: list[Output], inputs: list[Path]) -> None:
    read = set(map(file_identity, inputs))
    claimed: dict[object, tuple[Output, Path | None]] = {}
    for output in outputs:
        whole = [output.path] if output.records else output.videos.values()
        files: list[tuple[Path | None, Path]] = [*output.pictures.items(), *((None, path) for path in whole)]
        for image, path in files:
            check_writable(path)
            if (identity := file_identity(path)) in read:
                raise OutputError(f"Writing {path} would replace an input. Choose an --out outside the sources.")
            if isinstance(identity, str) and not image:  # until it exists, there is no telling if letter case counts
                identity = identity.casefold()
            other, other_image = claimed.setdefault(identity, (output, image))
            if other is not output or (image and other_image and file_identity(image) != file_identity(other_image)):
                both = f"{other_image} and {image}" if other is output else f"--out {other.path} and {output.path}"
                raise OutputError(f"{both} would both be written to {path}. Rename one.")
