"""Sharded dense state trains the model that one unsharded PyTorch process trains."""

from dataclasses import replace

import pytest

from tests.e2e.parity_checks import assert_same_bits, expected_metrics
from tests.reference import cases
from tests.reference.cases import every_sharding, with_sharded_dense
from tests.reference.job import Optimizer
from tests.reference.parity import write_inputs
from tests.reference.samples import random_samples, write_tsv

ADAM = every_sharding("adam", "adam")
JOBS = {
    "sgd": (every_sharding(), 3),
    "adagrad": (every_sharding(dense="adagrad"), 2),
    "dcn_v2": (cases.as_dcn_v2(cases.shared_and_weighted(ADAM)), 3),
    "bf16 layers": (cases.in_bf16(cases.as_dcn_v2(every_sharding())), 2),
    "trained id weights": (cases.with_trained_weights(ADAM), 3),
    "base pipeline": (cases.scheduled(ADAM, pipeline="base"), 2),
    "stashed gradients": (cases.semi_sync(ADAM, start_batch=3, stash_gradients=True), 3),
    "replicas": (cases.replicated(ADAM, 3, "interleaved"), 4),
    # Each epoch ends with a batch of one row.
    "empty batches": (replace(ADAM, batch_size=10, samples=21), 3),
}


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_training_and_evaluation(matches, run, tmp_path, workers):
    job = with_sharded_dense(ADAM)
    trial = matches(job, workers)
    assert trial.output.losses == pytest.approx(trial.exact.losses, rel=1e-5)

    # The last batch has one row, which leaves the other workers none.
    held_out = random_samples(replace(job, samples=49), seed=99)
    write_tsv(tmp_path / "eval.tsv", job, held_out)
    data = {"eval": [str(tmp_path / "eval.tsv")]}
    watched = run(trial.inputs.spec, workers, data=data, train={"eval_every_steps": 3})
    assert_same_bits(watched, trial.output)
    for metric, value in expected_metrics(job, watched.weights, held_out).items():
        assert watched.job["eval"][metric] == pytest.approx(value, rel=1e-5), metric


@pytest.mark.parametrize("name", JOBS)
def test_with(matches, name):
    job, workers = JOBS[name]
    matches(with_sharded_dense(job), workers)


@pytest.mark.parametrize("unit_size", [1, 1 << 20], ids=["a unit for each layer", "one unit"])
def test_unit_sizes(matches, unit_size):
    matches(with_sharded_dense(cases.as_dcn_v2(ADAM), unit_size), 3)


def test_seeded_weights_are_the_same_in_both_modes(run, tmp_path):
    # Updates of this size round to nothing, so the export shows the initial weights.
    still = Optimizer("sgd", lr=1e-30)
    spec = write_inputs(replace(ADAM, sparse=still, dense=still, steps=1), tmp_path).spec
    del spec["init"]
    sharded = run(spec, 3, parallel={"dense": "sharded", "dense_unit_size": 400})
    assert sharded.export.read_bytes() == run(spec, 1).export.read_bytes()
