"""Finding the nearest of many images of one name, such as the first frames of a thousand clips, by look-ups."""

from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path


class Namesakes:
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        self._by_part: dict[int, dict[str, Namesakes]] = {}

    def shortlist(self, written: tuple[str, ...], label_file: Path) -> list[Path]:
        """Those that tie on the first three of `ImageIndex.find`'s measures of nearness."""
        group = self._sharing(written[-2::-1], start=-2, step=-1)._sharing(label_file.parts, start=0, step=1)
        holders = (group._by_folder_name.get(name, []) for name in set(label_file.parts[:-1]))
        shared = Counter(path for paths in holders if len(paths) < len(group.paths) for path in paths)
        most = max(shared.values(), default=0)
        return sorted(path for path, count in shared.items() if count == most) or group.paths

    def _sharing(self, parts: tuple[str, ...], start: int, step: int) -> "Namesakes":
        """Those whose own parts, from the index `start` on, follow `parts` the longest."""
        group = self
        for steps, part in enumerate(parts):
            if not (narrower := group._split_at(start + steps * step).get(part)):
                break
            group = narrower
        return group

    def _split_at(self, index: int) -> dict[str, "Namesakes"]:
        if index not in self._by_part:
            groups = defaultdict(list)
            for path in self.paths:
                if -len(path.parts) <= index < len(path.parts):
                    groups[path.parts[index]].append(path)
            self._by_part[index] = {
                part: self if len(paths) == len(self.paths) else Namesakes(paths) for part, paths in groups.items()
            }
        return self._by_part[index]

    @cached_property
    def _by_folder_name(self) -> dict[str, list[Path]]:
        holders = defaultdict(list)
        for path in self.paths:
            for name in set(path.parts[:-1]):
                holders[name].append(path)
        return holders
