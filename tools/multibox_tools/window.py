"""`detect --show`. It is Tk, because OpenCV's headless build has no windows."""

import math
import time
from collections.abc import Mapping
from typing import Any

import cv2

from multibox import DeviceError, MissingExtraError, Result, SourceStatus
from multibox.drawing import fitted
from multibox.video.sources import Feed
from multibox.video.stream import MAX_OPEN_FILES
from multibox.video.writer import annotated
from multibox_tools.console import shortened

SCREEN_SHARE = 0.9
CAPTION_HEIGHT, LETTER_WIDTH = 24, 12
WAKE_SECONDS = 0.02


class Window:
    """A grid with a tile a source. q, Esc or its close button makes it `closed`."""

    def __init__(self, feeds: list[Feed]) -> None:
        try:
            import tkinter

            from PIL import ImageTk
        except ImportError as error:
            raise MissingExtraError(
                f"--show needs tkinter ({error}). Install it (apt install python3-tk, or brew install python-tk), "
                "or write a video with --out boxes.mp4."
            ) from error
        try:
            self._root = root = tkinter.Tk(className="multibox")
        except tkinter.TclError as error:
            raise DeviceError(
                f"--show needs a display ({error}). Set DISPLAY, as ssh -X does, or write a video with --out boxes.mp4."
            ) from error
        self.closed = False
        root.title("multibox")
        root.configure(background="black")
        root.resizable(False, False)
        root.protocol("WM_DELETE_WINDOW", self._quit)
        for event in ("q", "Q", "<Escape>", "<Destroy>"):
            root.bind(event, self._quit)
        files = sum(bool(feed.paths) and not feed.live for feed in feeds)
        count = len(feeds) - max(0, files - MAX_OPEN_FILES)  # the other files take over the tiles of those that end
        columns = math.ceil(math.sqrt(count))
        self._width = int(root.winfo_screenwidth() * SCREEN_SHARE / columns)
        self._height = max(1, int(root.winfo_screenheight() * SCREEN_SHARE / -(-count // columns)) - CAPTION_HEIGHT)
        self._photo = ImageTk.PhotoImage
        self._tiles: dict[str, tkinter.Label] = {}  # by source, the longest unchanged first
        self._photos: dict[tkinter.Label, Any] = {}  # Tk shows one only while Python holds it
        self._shown: dict[str, tuple[float, float]] = {}  # by source, the last frame's (time due, timestamp)
        self._stills = {str(path): feed.name for feed in feeds if feed.is_stills for path in feed.paths}
        for index, feed in enumerate(sorted(feeds, key=lambda feed: not feed.live)[:count]):
            tile = tkinter.Label(root, text=self._caption(f"{feed.name}: connecting"), compound="top")
            tile.configure(foreground="white", background="black", padx=0, pady=0)
            tile.grid(row=index // columns, column=index % columns)
            self._tiles[feed.name] = tile

    def show(self, result: Result) -> None:
        """A recording's frame waits until it is due."""
        from PIL import Image

        picture = annotated(result)
        picture = fitted(picture, self._width, min(self._height, len(picture)), float(result.pixel_aspect))
        photo = self._photo(Image.fromarray(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)))
        if result.timestamp is not None and result.received is None:
            due, timestamp = self._shown.get(result.source, (-math.inf, 0))
            due = max(time.monotonic(), due + result.timestamp - timestamp)
            self._shown[result.source] = due, result.timestamp
            self.wait(due - time.monotonic())
        if not self.closed:
            name = self._stills.get(result.source, result.source)
            tile = self._tiles[name] = self._tiles.pop(name if name in self._tiles else next(iter(self._tiles)))
            tile.configure(image=photo, text=self._caption(result.source))
            self._photos[tile] = photo
            self.wait(0)

    def update(self, status: Mapping[str, SourceStatus]) -> None:
        """A lost camera's last frame must not pass for the present."""
        for name, tile in self._tiles.items():
            if not self.closed and status[name].state in ("stalled", "reconnecting", "failed"):
                tile.configure(text=self._caption(f"{name}: {status[name].state}"))

    def wait(self, seconds: float) -> None:
        """Paint, and answer keys, for this long or until it is closed."""
        deadline = time.monotonic() + seconds
        while not self.closed:
            self._root.update()
            if (left := deadline - time.monotonic()) <= 0:
                return
            time.sleep(min(left, WAKE_SECONDS))

    def close(self) -> None:
        self._photos.clear()
        self._root.tk.eval("catch {destroy .}")  # the window manager may have done so

    def _quit(self, _event: object = None) -> None:
        self.closed = True

    def _caption(self, name: str) -> str:
        return shortened(name, max(8, self._width // LETTER_WIDTH))
