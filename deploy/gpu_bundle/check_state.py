"""Checks sharded dense state, checkpoints and exports on a pool of workers.

TESSERA_TEST_DEVICE names the workers' device. The last line of the output sums up.
"""

import argparse
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from deploy.gpu_bundle.check_parity import Case, against_pytorch, run_checks
from tests.e2e.cluster import DEVICE, tessera
from tests.reference import cases, compare
from tests.reference.cases import every_sharding, with_sharded_dense
from tests.reference.job import Job
from tests.reference.parity import (
    RunJob,
    changed,
    read_scores,
    run_legs,
    run_spec,
    run_trial,
    write_inputs,
)
from tests.reference.trainer import Trainer

ADAM = every_sharding("adam", "adam")
# So few of its rows change in a step that checkpoints can be incremental.
WIDE = cases.with_large_tables(ADAM)
CHECKPOINT_STEPS, RESUMED_STEP = 5, 15


def resumes_exactly(job: Job, settings: dict[str, Any], folder: Path, run: RunJob) -> list[str]:
    """From a checkpoint that was taken while training went on."""
    spec = write_inputs(job, folder).spec
    unbroken = run_spec(spec, folder / "unbroken", run)
    spec = changed(spec, checkpoint={"every_steps": CHECKPOINT_STEPS, **settings})
    watched = run_spec(spec, folder / "saving", run)
    is_unchanged = watched.export.read_bytes() == unbroken.export.read_bytes()
    shutil.rmtree(watched.folder / "checkpoints" / f"step-{job.steps}")
    resumed = run_spec(spec, folder / "saving", run)
    latest = watched.job["checkpoints"]["latest"]
    is_as_asked = ("base_step" in latest) == (settings["max_increments"] > 0)
    holds = {
        "checkpoints change the export": is_unchanged,
        f"the last checkpoint is of the wrong kind: {latest}": is_as_asked,
        f"it resumed from step {resumed.resumed_step}": resumed.resumed_step == RESUMED_STEP,
        "the losses differ": resumed.losses == unbroken.losses,
        "the exports differ": resumed.export.read_bytes() == unbroken.export.read_bytes(),
    }
    return [problem for problem, is_fine in holds.items() if not is_fine]


def on_the_cpu(job_file: Path, out: Path) -> None:
    tessera("train", job_file, "--device=cpu", "--workers=1", f"--out={out}")


def from_the_cpu_and_back(job: Job, folder: Path, run: RunJob) -> list[str]:
    legs = [(replace(job, steps=6), on_the_cpu), (replace(job, steps=14), run), (job, on_the_cpu)]
    trials = run_legs(legs, folder)
    starts = [trial.output.resumed_step for trial in trials]
    problems = [problem for trial in trials for problem in trial.problems()]
    return problems + ([] if starts == [0, 6, 14] else [f"the runs began at steps {starts}"])


def predicts(job: Job, folder: Path, run: RunJob) -> list[str]:
    trial = run_trial(job, folder, run)
    data, scores = trial.inputs.spec["data"]["train"], folder / "scores.csv"
    tessera("predict", trial.output.export.parent, *data, f"--device={DEVICE}", f"--to={scores}")
    exact, rounded = (
        Trainer(job, trial.output.weights, dtype).logits(trial.inputs.samples)
        for dtype in (torch.float64, torch.float32)
    )
    deviation = compare.compare_scores(read_scores(scores), exact, rounded)
    return [] if deviation.ok else [str(deviation)]


def sharded_dense_checks() -> dict[str, Case]:
    jobs = {
        "dlrm": ADAM,
        "dcn_v2": cases.as_dcn_v2(every_sharding(dense="adagrad")),
        "bf16 dcn_v2": cases.in_bf16(cases.as_dcn_v2(every_sharding())),
        "batches of one row": replace(ADAM, batch_size=3, samples=31),
        "stashed gradients": cases.semi_sync(ADAM, 5, stash_gradients=True),
    }
    return {name: partial(against_pytorch, with_sharded_dense(job)) for name, job in jobs.items()}


def checkpoint_checks() -> dict[str, Case]:
    everything = with_sharded_dense(cases.semi_sync(cases.replicated(WIDE, 4), 2, True))
    jobs_and_settings: dict[str, tuple[Job, dict[str, Any]]] = {
        "snapshot": (ADAM, {"max_increments": 0}),
        "streamed": (ADAM, {"max_increments": 0, "snapshot_bytes": 0}),
        "incremental": (WIDE, {"max_increments": 4}),
        "incremental, streamed": (WIDE, {"max_increments": 4, "snapshot_bytes": 0}),
        "bf16 tables": (cases.with_half_tables(WIDE, "bf16"), {"max_increments": 4}),
        "replicas, semi_sync and sharded dense": (everything, {"max_increments": 4}),
    }
    return {name: partial(resumes_exactly, *each) for name, each in jobs_and_settings.items()}


# Each step's workers and checks.
STEPS: dict[str, tuple[int, dict[str, Case]]] = {
    "sharded-dense": (2, sharded_dense_checks()),
    "checkpoints": (2, checkpoint_checks()),
    "cpu-and-back": (1, {"semi_sync": partial(from_the_cpu_and_back, cases.semi_sync(ADAM))}),
    "predict": (
        1,
        {"dlrm": partial(predicts, ADAM), "dcn_v2": partial(predicts, cases.as_dcn_v2(ADAM))},
    ),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=list(STEPS))
    workers, checks = STEPS[parser.parse_args().step]
    return run_checks(checks, workers)


if __name__ == "__main__":
    sys.exit(main())
