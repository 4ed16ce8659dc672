"""Where built engines and compiled kernels are kept."""

import hashlib
import os
from pathlib import Path

import platformdirs

from multibox.errors import OutputError


def cache_path(kind: str, *key: object) -> Path:
    """A file name for this key, ending in `kind`, in a folder that exists and can be written."""
    folder = Path(os.environ.get("MULTIBOX_CACHE") or platformdirs.user_cache_dir("multibox"))
    path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.{kind}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"Cannot make the cache {folder}: {error.strerror}. Set MULTIBOX_CACHE.") from error
    if not path.exists() and not os.access(folder, os.W_OK):
        raise OutputError(f"Cannot write to the cache {folder}. Set MULTIBOX_CACHE to a folder that you can write to.")
    return path
