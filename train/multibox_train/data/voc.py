"""PASCAL VOC: one XML file a photo, and optional lists of each split's names."""

from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree

from multibox.errors import DataError
from multibox_train.data.dataset import CORNER_NAMES, Sample, Split, parse_object, parse_size
from multibox_train.data.image_index import ImageIndex
from multibox_train.data.text import read_text


def read_voc(annotations: list[Path], images: ImageIndex) -> Split:
    samples = [_read_annotation(path, images) for path in annotations]
    sources: dict[Path, Path] = {}
    for path, sample in zip(annotations, samples, strict=True):
        if (first := sources.setdefault(sample.image, path)) != path:
            raise DataError(f"Both {first} and {path} label {sample.image}. Move one out of the data set.")
    return samples


def listed_annotations(listing: Path, annotations: list[Path]) -> list[Path]:
    """The annotation files that an `ImageSets/Main` list names, one a line."""
    by_stem: dict[str, list[Path]] = {}
    for path in annotations:
        by_stem.setdefault(path.stem, []).append(path)
    listed = []
    for name in filter(None, map(str.strip, read_text(listing).splitlines())):
        paths = by_stem.get(name) or by_stem.get(Path(name).stem)
        if not paths:
            raise DataError(f"{listing} lists {name}, but there is no {name}.xml. Add it, or remove the line.")
        listed += paths
    return list(dict.fromkeys(listed))


def _read_annotation(path: Path, images: ImageIndex) -> Sample:
    try:
        root = ElementTree.parse(path).getroot()
    except (ParseError, ValueError, LookupError, OSError) as error:
        raise DataError(f"{path} is not readable XML ({error}). Repair or remove it.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise DataError(f"{path} is not a VOC annotation: it begins with <{root.tag}>. Move it out of the data set.")
    objects = [
        parse_object(item.findtext("name"), [item.findtext(f"bndbox/{name}") for name in CORNER_NAMES], str(path))
        for item in root.findall("object")
    ]
    stated = PureWindowsPath((root.findtext("filename") or "").strip())
    # Files are often renamed in pairs after labelling, which leaves <filename> stale. Its suffix tells photo from mask.
    names = [name for name in (path.stem + stated.suffix, path.stem, stated.name) if images.has(name)]
    image = images.find(names[0] if names else stated.name or path.stem, path)
    return Sample.of(image, objects, parse_size(root.findtext("size/width"), root.findtext("size/height")))
