"""Trains one job in Tessera and in PyTorch, from the same weights, and compares the results."""

import csv
import json
from collections.abc import Callable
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


@dataclass(frozen=True)
class Inputs:
    samples: Samples
    initial: model.Weights
    spec: dict[str, Any]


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
        self.job = json.loads((folder / "job.json").read_text())
        self.export = folder / "export" / "model.safetensors"
        self.weights = tensor_file.load(self.export)
        with (folder / "steps.csv").open() as file:
            self.losses = [float(row["loss"]) for row in csv.DictReader(file)]

    @property
    def replica_ranks(self) -> list[list[int]]:
        return [replica["ranks"] for replica in self.job["plan"]["replicas"]]

    def tiles(self, table: str) -> list[dict[str, Any]]:
        (plan,) = (each for each in self.job["plan"]["tables"] if each["name"] == table)
        return list(plan["tiles"])

    def column_slices(self, job: Job) -> ColumnSlices:
        return {
            table.name: list({_columns(tile) for tile in self.tiles(table.name)} - {range(0)})
            for table in job.tables
        }


def _columns(tile: dict[str, Any]) -> range:
    return range(tile.get("column_begin", 0), tile.get("column_end", 0))


def run_spec(spec: dict[str, Any], folder: Path, run: RunJob) -> Output:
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


def run_trial(
    job: Job, folder: Path, run: RunJob, write: Callable[[Job, Path, int], Inputs] = write_inputs
) -> Trial:
    """Uses the first seed whose float64 run stays clear of every kink.

    Tessera's weights have no say in that choice. Only its plan has, through the column slices and
    the replicas' ranks.
    """
    for seed in SEEDS:
        inputs = write(job, folder / f"seed-{seed}", seed)
        output = run_spec(inputs.spec, folder / f"seed-{seed}", run)
        plan = (output.column_slices(job), output.replica_ranks)
        exact = Trainer(job, inputs.initial, torch.float64, *plan).train(inputs.samples)
        if exact.margin > (MARGIN_16_BITS if job.uses_16_bits else MARGIN):
            rounded = Trainer(job, inputs.initial, torch.float32, *plan).train(inputs.samples)
            return Trial(job, inputs, output, exact, rounded)
    raise RuntimeError("Every seed brings some ReLU too close to zero. Use a smaller job.")
