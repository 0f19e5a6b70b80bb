"""What several of the checkpoint tests do with a job's folder."""

import csv
from pathlib import Path
from typing import Any

import torch

from tessera.checkpoint import Checkpoint
from tests.e2e.cluster import Cluster, job_file
from tests.e2e.parity_checks import assert_same_bits
from tests.e2e.two_hosts import on
from tests.reference.parity import Output, changed, run_spec

Spec = dict[str, Any]
KEEP_ALL = 1000


def train_to(
    pool: Cluster, spec: Spec, steps: int, workers: int, folder: Path, **sections: Any
) -> Output:
    """Trains into `folder / "out"`, and so resumes what is there."""
    spec = changed(changed(spec, train={"max_steps": steps}), **sections)
    return run_spec(spec, folder, on(pool, workers))


def refusal(pool: Cluster, spec: Spec, out: Path) -> str:
    """What the user is told of a job that must be refused or fail."""
    pool.wait_for_workers(4)
    path = job_file(spec, out.parent)
    result = pool.tessera("submit", path, "--workers=2", f"--out={out}", check=False)
    assert result.returncode != 0, result.stderr
    return result.stderr


def checkpoints(out: Path) -> dict[int, Checkpoint]:
    """By step, rising."""
    found = [Checkpoint(folder) for folder in (out / "checkpoints").glob("step-*")]
    return {each.step: each for each in sorted(found, key=lambda each: each.step)}


def assert_same_tensors(left: Checkpoint, right: Checkpoint) -> None:
    assert (left.step, left.replicas) == (right.step, right.replicas)
    assert sorted(left.names) == sorted(right.names)
    for name in left.names:
        for replica in range(left.replicas):
            assert torch.equal(left.tensor(name, replica), right.tensor(name, replica)), name


def _steps(output: Output) -> list[tuple[str, str]]:
    with (output.folder / "steps.csv").open() as file:
        return [(row["step"], row["samples"]) for row in csv.DictReader(file)]


def assert_same_training(left: Output, right: Output) -> None:
    """In every loss, the export, the last checkpoint and the job's figures."""
    assert _steps(left) == _steps(right)
    assert_same_bits(left, right)
    assert_same_tensors(Checkpoint(left.folder), Checkpoint(right.folder))
    for figure in ("step", "samples", "eval", "counters"):
        assert left.job[figure] == right.job[figure], figure
    for figure in ("syncs", "rows"):
        assert left.job["sync"][figure] == right.job["sync"][figure], figure
