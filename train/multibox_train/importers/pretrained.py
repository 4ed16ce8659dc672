"""torchvision's COCO models by name, from the cache that torchvision itself uses."""

import sys
from http.client import HTTPException
from pathlib import Path

import torch
from torchvision.models import get_model_weights

from multibox.errors import ModelError
from multibox.model_files import PRETRAINED
from multibox.outputs import replacing
from multibox_train.importers.conversion import convert
from multibox_train.models.network import Network


def pretrained_network(name: Path) -> Network:
    path = pretrained_weights(name)
    try:
        return convert(path, "coco").network
    except ModelError as error:
        raise ModelError(f"{path} is damaged, or is not {name}. Delete it, and it is downloaded again.") from error


def pretrained_weights(name: Path) -> Path:
    """The file for one of `PRETRAINED`. Once it is cached, the network is left alone."""
    url = get_model_weights(PRETRAINED[str(name).lower()]).COCO_V1.url
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.exists():
        with replacing(path) as draft:
            try:
                torch.hub.download_url_to_file(url, str(draft), path.stem.rpartition("-")[2], sys.stderr.isatty())
            except (OSError, HTTPException, RuntimeError) as error:  # the last for a wrong hash
                raise ModelError(f"Cannot get {name} ({error}). Connect once, or save {url} as {path}.") from error
    return path
