"""The search for the fastest form of a model that keeps its accuracy."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from multibox import Backend, Detector
from multibox.spec import Precision
from multibox_export.lowering import CALIBRATION_PHOTOS, Graph, Lowering, float_layer_counts, runs_bfloat16
from multibox_export.onnx_export import verified_graph
from multibox_tools.benchmark import load_frames
from multibox_tools.optimization_report import Row
from multibox_tools.timing import take_turns
from multibox_train.ap_change import MIN_PHOTOS, ApChange, Judge, unmeasured_classes
from multibox_train.data import Dataset, spread
from multibox_train.evaluation import evaluate
from multibox_train.models.network import Network
from multibox_train.resizing import fine_tuned, resized, smaller_specs
from multibox_train.schedule import validation_part

log = logging.getLogger("multibox")

JUDGING_SHARE = 0.06  # of the time, for the input model on one set of photos
MAX_PICTURES, MAX_VIEWS = 600, 8
MAX_VALIDATION_PHOTOS = 2000
SENSITIVITY_STEPS = 4  # measuring every layer takes about as long as this many candidates
TIMING_SECONDS = 1.0  # for each candidate
MIN_TUNING_SECONDS, TUNING_SHARE = 10.0, 0.25  # of the time left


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
        self._step_seconds, self._tuned, self.out_of_time = 0.0, False, False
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
        passed = [
            next(filter(None, (self._try(network, precision, count) for count in float_layer_counts(precision))), None)
            for precision in self._precisions
        ]
        form = next(filter(None, passed), self.candidates[0]).graph
        if unmeasured_classes(network.spec.labels, self._val) or len(self._val) < MIN_PHOTOS:
            log.warning("Smaller sizes are not tried: that takes %d validation photos, with every class.", MIN_PHOTOS)
            return
        for spec in smaller_specs(network.spec):
            network = resized(network, spec)
            if not (kept := self._try(network, form.spec.precision, form.float_layers) or self._tune(network, form)):
                return
            network = kept.network
            if form.description != self._precisions[0]:  # at this size, there may be room for the fastest after all
                form = (self._try(network, self._precisions[0], 0) or kept).graph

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
        """From the same calibration, if its AP is within the budget too."""
        for count in (one for one in float_layer_counts("int8-tensorrt") if one >= chosen.graph.float_layers):
            graph = self._lowerings[chosen.network].lowered("int8-tensorrt", count)
            with graph.opened(threads=self._threads) as backend:
                ap = evaluate(backend, self._val).ap
            self._report(f"For GPUs, {graph.description}: AP {ap:.3f}")
            if ap >= self.candidates[0].accuracy.ap - self._budget:
                return graph
            if self._deadline - perf_counter() < self._step_seconds + self._sensitivity_seconds():
                break
        log.warning("No form for TensorRT was found within the budget. For one, run optimize on the GPU.")
        return None

    def _appoint_judges(self, original: Backend, seconds: float) -> None:
        """A precision learns nothing from labels, so training photos can vouch for it too. For a size they cannot."""
        affordable = int(1000 * seconds / min(take_turns([partial(Detector(original), self._frame)], 0)[0]))
        pictures, dataset = min(affordable, MAX_PICTURES), self._dataset
        self._val = val = validation_part(dataset.val, int(np.clip(2 * affordable, MIN_PHOTOS, MAX_VALIDATION_PHOTOS)))
        if len(val) < len(dataset.val):
            log.warning(
                "Judging on %d of %d validation photos. multibox eval scores them all.", len(val), len(dataset.val)
            )
        unseen = set(dataset.train).difference(spread(dataset.train, CALIBRATION_PHOTOS))
        others = [sample for sample in dataset.train if sample in unseen] or dataset.train
        witnesses, start = spread(others, max(pictures // 2, MIN_PHOTOS) - len(val)), perf_counter()
        self._report(
            f"Judging on {len(val)} validation photos; a precision's interval adds {len(witnesses)} training photos."
        )
        self._precision_judge = Judge(original, val, _views(pictures, len(val) + len(witnesses)), witnesses)
        self._step_seconds = perf_counter() - start
        self._size_judge = Judge(original, val, _views(pictures, len(val))) if witnesses else self._precision_judge

    def _try(self, network: Network, precision: Precision, float_layers: int) -> Candidate | None:
        """The candidate, if it is within the budget by more than its uncertainty."""
        exporting = self._export_seconds * (network not in self._lowerings)
        if self._seconds_left() < exporting + self._sensitivity_seconds() * bool(float_layers):
            self.out_of_time = True
            return None
        if network not in self._lowerings:
            exact, first = verified_graph(network, self._origin)[0], self._lowerings[self.candidates[0].network]
            self._lowerings[network] = Lowering(exact, self._dataset.train, self._threads, like=first)
        start, graph = perf_counter(), self._lowerings[network].lowered(precision, float_layers)
        with self._opened(graph) as backend:
            accuracy = (self._precision_judge if network is self.candidates[0].network else self._size_judge)(backend)
        if not float_layers:
            self._step_seconds = max(self._step_seconds, perf_counter() - start)
        kept = accuracy.low is not None and min(accuracy.change, accuracy.low) >= -self._budget
        self.candidates.append(candidate := Candidate(network, graph, accuracy, kept, self._tuned))
        self._report(f"{candidate.name}: {accuracy}, {'kept' if kept else 'rejected'}")
        return candidate if kept else None

    def _tune(self, network: Network, form: Graph) -> Candidate | None:
        seconds = TUNING_SHARE * (self._seconds_left() - self._export_seconds)
        if seconds < MIN_TUNING_SECONDS:
            self.out_of_time = True
            return None
        self._report(f"Fine-tuning at {network.spec.width}x{network.spec.height} for {seconds:.0f} s")
        self._tuned = True
        return self._try(
            fine_tuned(network, self._dataset, seconds, self._device), form.spec.precision, form.float_layers
        )

    def _opened(self, graph: Graph) -> AbstractContextManager[Backend]:
        return graph.opened(self._backend, self._device, self._threads)

    def _sensitivity_seconds(self) -> float:
        """It is measured once, for the first candidate with float layers."""
        measured = any(one.graph.float_layers for one in self.candidates)
        return 0 if measured else SENSITIVITY_STEPS * self._step_seconds

    def _seconds_left(self) -> float:
        """After one more candidate, and timing and writing them all."""
        finishing = (len(self.candidates) + 2) * (TIMING_SECONDS + 0.2 * self._step_seconds)
        return self._deadline - perf_counter() - self._step_seconds - finishing


def _precisions_for(running: str, device: str, named: str | None) -> list[Precision]:
    """Those that can pay where the FP32 model runs, likeliest fastest first."""
    if device != "cpu":
        return ["int8-tensorrt", "fp16"] if running == "tensorrt" else ["fp16"]
    return ["int8", "bf16"] if named in (None, "openvino") and runs_bfloat16() else ["int8"]


def _views(pictures: int, photos: int) -> int:
    return min(MAX_VIEWS, max(1, pictures // photos))
