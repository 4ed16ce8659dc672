"""The search for the fastest form of a model that keeps its accuracy."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from multibox import Backend, Detector
from multibox.devices import cpu_has_bfloat16
from multibox.extras import is_installed
from multibox.spec import Precision
from multibox_export.lowering import Graph, Lowering
from multibox_export.onnx_export import verified_graph
from multibox_tools.benchmark import load_frames
from multibox_tools.optimization_report import Row
from multibox_tools.timing import take_turns
from multibox_train.ap_change import ApChange, Judge
from multibox_train.data import Dataset, spread
from multibox_train.evaluation import evaluate
from multibox_train.models.network import Network
from multibox_train.resizing import fine_tuned, resized, smaller_specs
from multibox_train.schedule import validation_part

log = logging.getLogger("multibox")

JUDGING_SHARE = 0.04  # of the time, for the input model on one set of photos
MAX_PICTURES, MAX_VIEWS = 600, 8
VALIDATION_PHOTOS = 16, 2000  # the fewest and the most
TIMING_SECONDS = 1.0  # for each candidate
MIN_TUNING_SECONDS, TUNING_SHARE = 10.0, 0.5  # of the time left


@dataclass(frozen=True)
class Candidate:
    network: Network
    graph: Graph
    accuracy: ApChange
    kept: bool
    tuned: bool = False

    @property
    def name(self) -> str:
        return f"{self.graph.spec.width}x{self.graph.spec.height} {self.graph.description}" + ", tuned" * self.tuned


class Search:
    """Each step goes on from the last that passed, and the first size to fail ends it, so luck gets few chances."""

    def __init__(
        self,
        network: Network,
        origin: Path,
        dataset: Dataset,
        budget: float,
        deadline: float,
        options: tuple[str | None, str | None, int | None],
        report: Callable[[str], None],
    ) -> None:
        self._origin, self._dataset, self._budget, self._deadline = origin, dataset, budget, deadline
        self._report, self._lowerings = report, dict[Network, Lowering]()
        self._backend, self._device, self._threads = options
        self._frame = load_frames()[0]
        self._step_seconds, self.out_of_time = 0.0, False
        start = perf_counter()
        exact = verified_graph(network, origin)[0]
        self._export_seconds = perf_counter() - start
        self._lowerings[network] = Lowering(exact, dataset.train, self._threads)
        with exact.opened(*options) as original:
            self._precisions = _precisions_for(original.name, original.device, self._backend)
            self._device = "cpu" if original.device == "cpu" else self._device
            self._appoint_judges(original, JUDGING_SHARE * (deadline - start))
        self.candidates = [Candidate(network, exact, self._precision_judge.original, kept=True)]
        report(f"{self.candidates[0].name}: AP {self.candidates[0].accuracy.ap:.3f}")

    def run(self) -> None:
        network = self.candidates[0].network
        passed = [one for one in self._precisions if self._try(network, one, self._precision_judge)]
        precision: Precision = passed[0] if passed else "fp32"
        if unseen := set(network.spec.labels).difference(*(sample.classes for sample in self._val)):
            log.warning("No validation photo shows %s, so no smaller size can be judged.", ", ".join(sorted(unseen)))
            return
        for spec in smaller_specs(network.spec):
            network = resized(network, spec)
            if self._try(network, precision, self._size_judge, attempts=1):
                continue
            tuning = TUNING_SHARE * (self._seconds_left() - self._export_seconds)
            if self.out_of_time or tuning < MIN_TUNING_SECONDS:
                self.out_of_time = True
                return
            self._report(f"Fine-tuning at {spec.width}x{spec.height} for {tuning:.0f} s")
            network = fine_tuned(network, self._dataset, tuning, self._device)
            if not self._try(network, precision, self._size_judge, attempts=1, tuned=True):
                return

    def timed_rows(self) -> list[Row]:
        """From a 1080p frame to detections, taking turns."""
        with ExitStack() as stack:
            backends = [stack.enter_context(self._opened(one.graph)) for one in self.candidates]
            times = take_turns([partial(Detector(backend), self._frame) for backend in backends], TIMING_SECONDS)
        return [
            Row(one.name, backend.name, median(ms), one.accuracy, one.kept)
            for one, backend, ms in zip(self.candidates, backends, times, strict=True)
        ]

    def tensorrt_form(self, chosen: Candidate) -> Graph | None:
        """From the same calibration, if it is within the budget too."""
        for graph in self._lowerings[chosen.network].attempts("int8-tensorrt"):
            with graph.opened(threads=self._threads) as backend:
                ap = evaluate(backend, self._val).ap
            if ap >= self.candidates[0].accuracy.ap - self._budget:
                self._report(f"Its form for TensorRT, {graph.description}: AP {ap:.3f}")
                return graph
            if perf_counter() + self._step_seconds > self._deadline:
                break
        log.warning("The INT8 form for TensorRT is past the budget, and is left out. Run optimize on the GPU itself.")
        return None

    def _appoint_judges(self, original: Backend, seconds: float) -> None:
        """A precision learns nothing from labels, so training photos can vouch for it too. For a size they cannot."""
        affordable = int(1000 * seconds / min(take_turns([partial(Detector(original), self._frame)], 0)[0]))
        pictures, dataset = min(affordable, MAX_PICTURES), self._dataset
        self._val = val = validation_part(dataset.val, int(np.clip(2 * affordable, *VALIDATION_PHOTOS)))
        if len(val) < len(dataset.val):
            log.warning(
                "Judging on %d of %d validation photos. multibox eval scores them all.", len(val), len(dataset.val)
            )
        witnesses, start = spread(dataset.train, max(0, pictures // 2 - len(val))), perf_counter()
        self._precision_judge = Judge(original, val, _views(pictures, len(val) + len(witnesses)), witnesses)
        self._step_seconds = perf_counter() - start
        self._size_judge = Judge(original, val, _views(pictures, len(val)))

    def _try(
        self, network: Network, precision: Precision, judge: Judge, attempts: int | None = None, tuned: bool = False
    ) -> bool:
        """Whether one of this precision's attempts is within the budget, by more than its uncertainty."""
        graphs = islice(self._graphs(network, precision), attempts)
        while not self.out_of_time:
            if self._seconds_left() < self._export_seconds * (network not in self._lowerings):
                self.out_of_time = True
                break
            start = perf_counter()
            if not (graph := next(graphs, None)):
                break
            with self._opened(graph) as backend:
                accuracy = judge(backend)
            kept = min(accuracy.change, accuracy.low) >= -self._budget
            self.candidates.append(Candidate(network, graph, accuracy, kept, tuned))
            self._step_seconds = max(self._step_seconds, perf_counter() - start - self._export_seconds * bool(attempts))
            self._report(f"{self.candidates[-1].name}: {accuracy}, {'kept' if kept else 'rejected'}")
            if kept:
                return True
        return False

    def _graphs(self, network: Network, precision: Precision) -> Iterator[Graph]:
        if network not in self._lowerings:
            exact = verified_graph(network, self._origin)[0]
            self._lowerings[network] = Lowering(exact, self._dataset.train, self._threads)
        yield from self._lowerings[network].attempts(precision)

    def _opened(self, graph: Graph) -> AbstractContextManager[Backend]:
        return graph.opened(self._backend, self._device, self._threads)

    def _seconds_left(self) -> float:
        """After one more candidate, and timing and writing them all."""
        finishing = (len(self.candidates) + 2) * (TIMING_SECONDS + 0.2 * self._step_seconds)
        return self._deadline - perf_counter() - self._step_seconds - finishing


def _precisions_for(running: str, device: str, named: str | None) -> list[Precision]:
    """Those that can pay where the FP32 model runs, likeliest fastest first."""
    if device != "cpu":
        return ["int8-tensorrt", "fp16"] if running == "tensorrt" else ["fp16"]
    on_openvino = named in (None, "openvino") and is_installed("openvino")
    return ["int8", "bf16"] if on_openvino and cpu_has_bfloat16() else ["int8"]


def _views(pictures: int, photos: int) -> int:
    return min(MAX_VIEWS, max(1, pictures // photos))
