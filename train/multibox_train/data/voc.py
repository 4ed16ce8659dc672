"""PASCAL VOC: one XML file a photo, and optional lists of each split's names."""

from pathlib import Path
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree

from multibox.errors import DataError
from multibox_train.data.dataset import CORNER_NAMES, Sample, Split, parse_object
from multibox_train.data.image_index import ImageIndex
from multibox_train.data.text import read_text


def read_voc(annotations: list[Path], images: ImageIndex) -> Split:
    return [_read_annotation(path, images) for path in annotations]


def listed_annotations(listing: Path, annotations: list[Path]) -> list[Path]:
    """The annotation files that an `ImageSets/Main` list names, one a line."""
    by_stem = {path.stem: path for path in annotations}
    listed = []
    for name in filter(None, map(str.strip, read_text(listing).splitlines())):
        path = by_stem.get(name) or by_stem.get(Path(name).stem)
        if path is None:
            raise DataError(f"{listing} lists {name}, but there is no {name}.xml. Add it, or remove the line.")
        listed.append(path)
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
    # Files are often renamed in pairs after labelling, which leaves <filename> stale.
    name = path.stem if images.has(path.stem) else (root.findtext("filename") or path.stem).strip()
    return Sample.of(images.find(name, path), objects)
