"""Handing each result to the files that `detect --out` asked for."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from multibox import Result, SourceStatus, VideoWriter
from multibox.images import write_image
from multibox.video.writer import annotated
from multibox_tools.output_plan import Output


class OutputFiles(ExitStack):
    """Leaving its block finishes every file."""

    def __init__(self, outputs: list[Output], live: bool) -> None:
        super().__init__()
        self._outputs = outputs
        self._records = [self.enter_context(one.records(one.path, live)) for one in outputs if one.records]
        self._videos: dict[Path, tuple[str, VideoWriter]] = {}
        self._drawn: Counter[Path] = Counter()
        self._filmed: list[Path] = []

    def write(self, result: Result) -> None:
        for records in self._records:
            records.write(result)
        for output in self._outputs:
            if result.path in output.pictures:
                write_image(output.pictures[result.path], annotated(result))
                self._drawn[output.path] += 1
            elif path := output.videos.get(None) or output.videos.get(result.source):
                if path not in self._videos:
                    self._videos[path] = result.source, self.enter_context(VideoWriter(path))
                    self._filmed.append(path)
                self._videos[path][1].write(result)

    def finish_ended(self, status: Mapping[str, SourceStatus]) -> None:
        """Or a folder of a thousand clips would keep a thousand encoders."""
        for path, (source, writer) in list(self._videos.items()):
            if source in status and status[source].state in ("ended", "failed"):
                del self._videos[path]
                writer.close()

    def summary(self) -> list[str]:
        drawn = [f"Drew {count} picture(s) to {path}." for path, count in self._drawn.items()]
        return drawn + [f"Wrote {path}." for path in (*self._filmed, *(records.path for records in self._records))]
