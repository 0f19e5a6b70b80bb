"""The data and the initial weights that every side of a race starts from."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from tests.bench.processes import Command, run_together
from tests.bench.workloads import DENSE_INPUTS, Workload
from tests.reference import model, tensor_file
from tests.reference.job import Job
from tests.reference.samples import Bags, Samples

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


def _numbers(cells: tuple[str, ...], dtype: type) -> torch.Tensor:
    text = SYNTH_SEPARATOR.join(filter(None, cells))
    return torch.from_numpy(np.fromstring(text, dtype=dtype, sep=SYNTH_SEPARATOR))


def read_tsv(path: Path, job: Job) -> Samples:
    with path.open() as file:
        lines = (line.rstrip("\n").split("\t") for line in file)
        names = next(lines)
        columns = dict(zip(names, zip(*lines, strict=True), strict=True))

    bags = {}
    for feature in job.features:
        cells, weights = columns[feature.name], columns.get(f"{feature.name}_weight")
        lengths = [cell.count(SYNTH_SEPARATOR) + 1 if cell else 0 for cell in cells]
        bags[feature.name] = Bags(
            offsets=torch.tensor([0, *lengths]).cumsum(0),
            ids=_numbers(cells, np.int64),
            weights=_numbers(weights, np.float32) if weights else None,
        )
    labels = _numbers(columns["label"], np.float32)
    dense = torch.stack([_numbers(columns[name], np.float32) for name in job.dense_columns], dim=1)
    return Samples(labels, torch.ones_like(labels), dense, bags)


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
        torch.save(read_tsv(text, job), inputs.samples)
        text.unlink()
    return inputs
