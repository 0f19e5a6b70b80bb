"""Early stopping, against plain runs that end at each of its evaluations."""

from dataclasses import replace

import pytest

from tests.e2e.checkpoint_checks import assert_same_training, refusal, train_to
from tests.reference import cases
from tests.reference.parity import changed, write_inputs

EVERY, STEPS, WORKERS = 4, 22, 2
JOB = cases.every_sharding("adam", "adam")
JOBS = {"sparse_dist": JOB, "semi_sync replicas": cases.semi_sync(cases.replicated(JOB, 3))}


def spec_of(job, folder, held_out_seed):
    """Labels are random: the training rows can be learned, and no others."""
    spec = write_inputs(job, folder / "train").spec
    held_out = write_inputs(job, folder / "eval", held_out_seed).spec["data"]["train"]
    return changed(spec, data={"eval": held_out})


def watching(**settings):
    return {"eval_every_steps": EVERY, "early_stopping": settings}


def plain_runs(pool, spec, folder):
    """By step: the metrics, and the export's bytes."""
    runs = {}
    for step in (*range(EVERY, STEPS, EVERY), STEPS):
        output = train_to(pool, spec, step, WORKERS, folder)
        runs[step] = (output.job["eval"], output.export.read_bytes())
    return runs


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_job_stops_when_its_patience_ends_and_goes_on_with_more(pool, tmp_path, job):
    spec = spec_of(job, tmp_path, held_out_seed=1)
    runs = plain_runs(pool, spec, tmp_path / "plain")
    # Nothing gains that much, so the first evaluation stays the best.
    impatient = watching(patience=2, min_gain=10)

    for _ in range(2):
        stopped = train_to(pool, spec, STEPS, WORKERS, tmp_path / "a", train=impatient)
        best = stopped.job["best"]
        assert (int(stopped.job["step"]), len(stopped.losses)) == (3 * EVERY, 3 * EVERY)
        assert (best["metric"], int(best["step"])) == ("log_loss", EVERY)
        assert best["stopped_early"]
        assert (best["eval"], stopped.export.read_bytes()) == runs[EVERY]
        assert stopped.job["eval"] == runs[3 * EVERY][0]

    patient = watching(patience=0, min_gain=10)
    resumed = train_to(pool, spec, STEPS, WORKERS, tmp_path / "a", train=patient)
    assert not resumed.job["best"]["stopped_early"]
    unbroken = train_to(pool, spec, STEPS, WORKERS, tmp_path / "b", train=patient)
    assert_same_training(resumed, unbroken)


@pytest.mark.parametrize("held_out_seed", [0, 1], ids=["learned rows", "other rows"])
def test_the_export_is_that_of_the_best_step(pool, tmp_path, held_out_seed):
    spec = spec_of(JOB, tmp_path, held_out_seed)
    runs = plain_runs(pool, spec, tmp_path / "plain")
    for metric, choose in {"auc": max, "log_loss": min}.items():
        step = choose(runs, key=lambda step, metric=metric: runs[step][0][metric])
        settings = watching(metric=metric, patience=0)
        # Each evaluation finds a checkpoint being written.
        saving = changed(spec, checkpoint={"every_steps": 1})
        output = train_to(pool, saving, STEPS, WORKERS, tmp_path / metric, train=settings)
        assert int(output.job["best"]["step"]) == step
        assert output.export.read_bytes() == runs[step][1]

    settings = watching(patience=1, min_gain=10, export_best=False)
    output = train_to(pool, spec, STEPS, WORKERS, tmp_path / "last", train=settings)
    assert output.export.read_bytes() == runs[2 * EVERY][1]


def test_an_undefined_metric_is_named(pool, tmp_path):
    one_row = write_inputs(replace(JOB, samples=1), tmp_path / "eval").spec["data"]["train"]
    spec = write_inputs(JOB, tmp_path).spec
    spec = changed(spec, data={"eval": one_row}, train=watching(metric="auc"))
    assert "leaves auc undefined" in refusal(pool, spec, tmp_path / "out")
