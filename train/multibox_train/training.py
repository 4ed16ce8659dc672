"""A training run: from labelled photos to `best` and `last` checkpoints."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from multibox.devices import cpu_count
from multibox.errors import DataError, OptionError
from multibox.interruption import deferring_stop
from multibox.model_files import is_pretrained, model_kind, read_checkpoint_spec
from multibox.outputs import StrPath
from multibox_train.architectures import architecture_named
from multibox_train.batches import TrainingPhotos, stream_batches
from multibox_train.checkpoints import load_checkpoint
from multibox_train.data import Dataset
from multibox_train.data.trained_on import fair_to
from multibox_train.evaluation import check_labels, evaluate
from multibox_train.journal import Journal, Status
from multibox_train.learner import Learner
from multibox_train.memory import cache_bytes
from multibox_train.planning import choose_settings, starting_network
from multibox_train.reports.charts import require_matplotlib
from multibox_train.run_folder import RunFolder, RunState
from multibox_train.settings import Options, Settings, check_options, check_resumable, data_digest
from multibox_train.supervisor import Supervisor
from multibox_train.team import Team, joining_team
from multibox_train.torch_backend import TorchBackend, describe, explaining_out_of_memory, use_threads

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Status", "train"]

log = logging.getLogger("multibox")

GPU_WORKERS = 4


@explaining_out_of_memory()
def train(
    dataset: Dataset,
    out: StrPath,
    *,
    resume: bool = False,
    device: str | None = None,
    threads: int | None = None,
    workers: int | None = None,
    started: float | None = None,
    report: Callable[[Status], None] = lambda status: None,
    **options: "Unpack[Options]",
) -> Status:
    """Write a run into the folder `out`. The options are those of `multibox train`; `size` is (width, height).

    `seconds` bounds the time since `started`, a `perf_counter` reading that is by default the call's own.
    """
    started, folder = started or perf_counter(), RunFolder(Path(out))
    check_options(options)
    if workers is not None and workers < 0:
        raise OptionError("--workers is 0 or more.")
    check_labels(dataset.labels, dataset.val)
    require_matplotlib()
    use_threads(threads)
    with joining_team(device) as team, ExitStack() as stack:
        if team.from_leader(lambda: resume and folder.finished):
            return team.from_leader(lambda: _finished_status(folder, dataset, team))
        if team.from_leader(lambda: resume and folder.state.exists()):
            team.from_leader(lambda: stack.enter_context(folder.claimed()))
            state = team.from_leader(folder.read_state)
            dataset = fair_to(state.spec, dataset)
            settings, journal, learner = _restore(state, dataset, options, team)
            del state  # a second copy of the weights
        else:
            team.from_leader(folder.check_unused)
            if resume:
                log.warning("%s holds nothing to resume, so a new run starts, with the options given.", out)
            dataset = _fair_to_init(dataset, options.get("init"))
            settings, journal, learner = _begin(dataset, options, team)
            team.from_leader(lambda: stack.enter_context(folder.claimed()))
            team.from_leader(folder.check_unused)  # another run may have come and gone during a download

        photos = TrainingPhotos(dataset.train, learner.averaged.spec, cache_bytes(team))
        if workers is None:  # on a CPU, the step has every core
            workers = min(GPU_WORKERS, cpu_count() // team.local_size) if team.device.type == "cuda" else 0
        batches = stack.enter_context(closing(stream_batches(photos, settings, journal.steps, team.rank, workers)))
        supervisor = Supervisor(folder, settings, journal, learner, dataset.val, started)
        status = team.from_leader(supervisor.start)
        with deferring_stop() as stopping:
            while status.progress < 1:
                status = team.from_leader(partial(supervisor.after_step, learner.step(next(batches), status.progress)))
                report(status)
                if team.from_leader(stopping.is_set):
                    team.from_leader(supervisor.save)
                    break
        if status.progress < 1:  # the signal went to another process, or to a handler that raises nothing
            raise KeyboardInterrupt
        team.from_leader(supervisor.finish)
        return status


def _fair_to_init(dataset: Dataset, init: StrPath | None) -> Dataset:
    if init is None or is_pretrained(path := Path(init)):
        return dataset
    model_kind(path, "checkpoint")
    return fair_to(read_checkpoint_spec(path), dataset)


def _begin(dataset: Dataset, options: Options, team: Team) -> tuple[Settings, Journal, Learner]:
    network = starting_network(dataset, options)
    settings = team.from_leader(lambda: choose_settings(dataset, options, network, team))
    if team.rank and data_digest(dataset) != settings.data_digest:
        raise DataError(f"Process {team.rank} has other photos or labels than process 0. Give every machine the same.")
    return settings, Journal(), Learner(network, settings, team)


def _restore(state: RunState, dataset: Dataset, options: Options, team: Team) -> tuple[Settings, Journal, Learner]:
    check_resumable(state.settings, options, dataset, team.size)
    learner = Learner(architecture_named(state.spec.architecture).network(state.spec, False), state.settings, team)
    learner.restore(state.tensors, state.journal.steps)
    return state.settings, state.journal, learner


def _finished_status(folder: RunFolder, dataset: Dataset, team: Team) -> Status:
    log.warning(
        "The run in %s is finished, and stays as it is. To go on from it, start a new one with --init.", folder.path
    )
    networks = [load_checkpoint(path).to(team.device) for path in (folder.last, folder.best)]
    val = fair_to(networks[0].spec, dataset).val
    last, best = (evaluate(TorchBackend(network), val) for network in networks)
    return Status(describe(team.device), progress=1, epoch=0, loss=0, last=last, best=best, validated=False)
