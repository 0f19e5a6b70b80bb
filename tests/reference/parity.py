"""Trains one job in Tessera and in PyTorch, from the same weights, and compares the results."""

import copy
import csv
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tests.reference import compare, model, tensor_file
from tests.reference.job import Job
from tests.reference.samples import Samples, random_samples, write_tsv
from tests.reference.trainer import ColumnSlices, Trainer

# Runs a job file to its end, into the given folder, and raises if the job fails.
RunJob = Callable[[Path, Path], object]

# Well above the rounding error in a ReLU's input, so that every run takes the same side of each.
MARGIN, MARGIN_16_BITS = 3e-6, 3e-2
SEEDS = range(20)
NO_SEED = "Every seed brings some ReLU too close to zero. Use a smaller job."


@dataclass(frozen=True)
class Inputs:
    samples: Samples
    initial: model.Weights
    spec: dict[str, Any]


WriteInputs = Callable[[Job, Path, int], Inputs]


def write_inputs(job: Job, folder: Path, seed: int = 0) -> Inputs:
    folder.mkdir(parents=True, exist_ok=True)
    samples, initial = random_samples(job, seed), model.random_weights(job, seed)
    data, weights = folder / "train.tsv", folder / "initial.safetensors"
    write_tsv(data, job, samples)
    tensor_file.save(weights, initial)
    return Inputs(samples, initial, job.spec(data, weights))


class Output:
    """What a job that succeeded left in its folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.job = json.loads((folder / "job.json").read_text())
        self.export = folder / "export" / "model.safetensors"
        self.weights = tensor_file.load(self.export)
        with (folder / "steps.csv").open() as file:
            self.losses = [float(row["loss"]) for row in csv.DictReader(file)]

    @property
    def replica_ranks(self) -> list[list[int]]:
        return [replica["ranks"] for replica in self.job["plan"]["replicas"]]

    @property
    def resumed_step(self) -> int:
        return int(self.job["origin"]["resumed_step"])

    def tiles(self, table: str) -> list[dict[str, Any]]:
        (plan,) = (each for each in self.job["plan"]["tables"] if each["name"] == table)
        return list(plan["tiles"])

    def column_slices(self, job: Job) -> ColumnSlices:
        return {
            table.name: list({_columns(tile) for tile in self.tiles(table.name)} - {range(0)})
            for table in job.tables
        }


def read_scores(path: Path, column: str = "score") -> torch.Tensor:
    """From a CSV file that `tessera predict` wrote."""
    with path.open() as file:
        return torch.tensor([float(row[column]) for row in csv.DictReader(file)])


def _columns(tile: dict[str, Any]) -> range:
    return range(tile.get("column_begin", 0), tile.get("column_end", 0))


def changed(spec: dict[str, Any], **sections: Any) -> dict[str, Any]:
    """A copy, with the given fields of its sections replaced."""
    spec = copy.deepcopy(spec)
    for name, value in sections.items():
        spec[name] = spec.get(name, {}) | value if isinstance(value, dict) else value
    return spec


def run_spec(spec: dict[str, Any], folder: Path, run: RunJob) -> Output:
    """In the same folder again, it resumes."""
    folder.mkdir(parents=True, exist_ok=True)
    job_file = folder / "spec.json"
    job_file.write_text(json.dumps(spec, indent=1))
    run(job_file, folder / "out")
    return Output(folder / "out")


def _layout(weights: model.Weights) -> dict[str, tuple[torch.dtype, torch.Size]]:
    return {name: (tensor.dtype, tensor.shape) for name, tensor in weights.items()}


@dataclass(frozen=True)
class Trial:
    """One job's results in Tessera, and in PyTorch without rounding and with it."""

    job: Job
    inputs: Inputs
    output: Output
    exact: Trainer
    rounded: Trainer

    @property
    def is_clear_of_kinks(self) -> bool:
        return self.exact.margin > (MARGIN_16_BITS if self.job.uses_16_bits else MARGIN)

    def deviations(self, found: model.Weights) -> list[compare.Deviation]:
        references = (self.inputs.initial, self.exact.weights, self.rounded.weights)
        if self.job.uses_16_bits:
            return compare.compare_reduced(self.job, found, *references)
        return compare.compare_float32(found, *references)

    def problems(self) -> list[str]:
        """Empty if Tessera trained the reference's model."""
        found, expected = _layout(self.output.weights), _layout(self.inputs.initial)
        if found != expected:
            return [f"the export differs in {sorted(set(found.items()) ^ set(expected.items()))}"]
        return [str(each) for each in self.deviations(self.output.weights) if not each.ok]


def trial_of(job: Job, inputs: Inputs, output: Output) -> Trial:
    plan = (output.column_slices(job), output.replica_ranks)
    exact, rounded = (
        Trainer(job, inputs.initial, dtype, *plan).train(inputs.samples)
        for dtype in (torch.float64, torch.float32)
    )
    return Trial(job, inputs, output, exact, rounded)


def _first_leg(job: Job, folder: Path, run: RunJob, write: WriteInputs, seed: int) -> Trial:
    inputs = write(job, folder / f"seed-{seed}", seed)
    return trial_of(job, inputs, run_spec(inputs.spec, folder / f"seed-{seed}", run))


def run_trial(job: Job, folder: Path, run: RunJob, write: WriteInputs = write_inputs) -> Trial:
    """Uses the first seed whose float64 run stays clear of every kink.

    Tessera's weights have no say in that choice. Only its plan has, through the column slices and
    the replicas' ranks.
    """
    for seed in SEEDS:
        trial = _first_leg(job, folder, run, write, seed)
        if trial.is_clear_of_kinks:
            return trial
    raise RuntimeError(NO_SEED)


def _resumed(trial: Trial, job: Job, folder: Path, run: RunJob) -> Trial:
    inputs = trial.inputs
    spec = job.spec(inputs.spec["data"]["train"][0], inputs.spec["init"]["weights"])
    output = run_spec(spec, folder, run)
    plan = (output.column_slices(job), output.replica_ranks)
    exact, rounded = (
        each.resumed(job, *plan).train(inputs.samples) for each in (trial.exact, trial.rounded)
    )
    return Trial(job, inputs, output, exact, rounded)


def run_legs(legs: Sequence[tuple[Job, RunJob]], folder: Path) -> list[Trial]:
    """Trains one model in one folder. Each leg resumes the one before, up to its own job's steps.

    Seeds are chosen as in `run_trial`.
    """
    (first_job, first_run), *later_legs = legs
    for seed in SEEDS:
        trials = [_first_leg(first_job, folder, first_run, write_inputs, seed)]
        for job, run in later_legs:
            if trials[-1].is_clear_of_kinks:
                trials.append(_resumed(trials[-1], job, trials[0].output.folder.parent, run))
        if trials[-1].is_clear_of_kinks:
            return trials
    raise RuntimeError(NO_SEED)
