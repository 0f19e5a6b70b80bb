"""The data and the initial weights that every side of a race starts from."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from tests.bench.processes import Command, run_together
from tests.bench.workloads import DENSE_INPUTS, Workload
from tests.reference import model, tensor_file
from tests.reference.job import Job
from tests.reference.samples import read_tsv

SYNTH_SEPARATOR = "|"
SYNTH_TIMEOUT = 3600
# Rows past this many start at zero, so that tens of gigabytes need neither drawing nor disk.
RANDOM_ROWS = 100_000
TABLE_BOUND = 0.02


@dataclass(frozen=True)
class Inputs:
    """Tessera reads `data` as it trains. The peers get the same rows as tensors, in `samples`."""

    data: Path
    samples: Path
    weights: Path


def synthesize(tessera: Path, workload: Workload, folder: Path, file_format: str) -> Path:
    """The same workload gives the same rows in every format."""
    options = {
        "out": folder,
        "format": file_format,
        "samples": workload.steps * workload.batch_size,
        "eval-samples": 0,
        "dense-features": DENSE_INPUTS,
        "table-rows": ",".join(map(str, workload.rows)),
        "bag-sizes": ",".join(map(str, workload.bag_sizes)),
        "zipf": workload.zipf,
        "weighted-share": workload.weighted_share,
    }
    command = [str(tessera), "synth", *(f"--{name}={value}" for name, value in options.items())]
    if workload.fixed_lengths:
        command.append("--fixed-lengths")
    run_together([Command(command)], folder / "synth.log", SYNTH_TIMEOUT)
    return folder / f"train.{file_format}"


def write_initial_weights(path: Path, job: Job) -> None:
    generator = torch.Generator().manual_seed(0)
    weights = model.random_dense_weights(job, generator)
    # Every table starts with the same values, which its own ids then take elsewhere.
    values = model.uniform(generator, TABLE_BOUND, RANDOM_ROWS, job.dim)
    weights |= {table.key: values[: table.rows] for table in job.tables}
    tensor_file.save(path, weights, {table.key: (table.rows, job.dim) for table in job.tables})


def weighted_features(tessera: Path, workload: Workload, folder: Path) -> set[str]:
    """The features that `tessera synth` gives weights to."""
    with synthesize(
        tessera, replace(workload, steps=1, batch_size=1), folder, "tsv"
    ).open() as file:
        names = file.readline().split()
    return {name for name in names if f"{name}_weight" in names}


def prepare(tessera: Path, workload: Workload, folder: Path, for_peers: bool) -> Inputs:
    job = workload.job(workload.optimizers[0])
    data = synthesize(tessera, workload, folder, "parquet")
    inputs = Inputs(data, folder / "samples.pt", folder / "initial.safetensors")
    write_initial_weights(inputs.weights, job)
    if for_peers:
        text = synthesize(tessera, workload, folder, "tsv")
        torch.save(read_tsv(text, job, SYNTH_SEPARATOR), inputs.samples)
        text.unlink()
    return inputs
