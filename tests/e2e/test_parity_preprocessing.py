"""Preprocessing modules match a Python model of them, and trained weights match autograd."""

import math
from dataclasses import replace

import pytest
import torch

from tests.e2e.parity_checks import assert_same_bits, expected_metrics
from tests.reference import shop
from tests.reference.cases import every_sharding, scheduled, semi_sync, with_trained_weights
from tests.reference.job import Optimizer
from tests.reference.parity import write_inputs
from tests.reference.samples import random_samples, write_tsv


def trained(sparse="adagrad"):
    return with_trained_weights(every_sharding(sparse))


def assert_top_k_changed_its_choice(trial):
    """It starts with the first k ids, which is all that a plain truncation would keep."""
    chosen = [
        set(trial.output.weights[feature.position_key].topk(feature.top_k).indices.tolist())
        for feature in trial.job.features
        if feature.top_k
    ]
    assert any(positions != {0, 1} for positions in chosen)


@pytest.mark.parametrize(
    ("sparse", "pipeline", "workers"),
    [("sgd", "sparse_dist", 1), ("rowwise_adagrad", "base", 3), ("adam", "sparse_dist", 4)],
)
def test_trained_weights_under_every_sharding(matches, sparse, pipeline, workers):
    trial = matches(scheduled(trained(sparse), pipeline=pipeline), workers)
    assert trial.output.losses == pytest.approx(trial.exact.losses, rel=1e-5)
    assert_top_k_changed_its_choice(trial)


@pytest.mark.parametrize(("start_batch", "stash", "workers"), [(0, False, 4), (3, True, 2)])
def test_trained_weights_are_never_stale_while_other_tables_are(
    matches, start_batch, stash, workers
):
    matches(semi_sync(trained(), start_batch, stash), workers)


@pytest.mark.parametrize(
    ("pipeline", "layout"), [("sparse_dist", "contiguous"), ("semi_sync", "interleaved")]
)
def test_trained_weights_with_replicas_and_evaluation(matches, run, tmp_path, pipeline, layout):
    parallel = {"pipeline": pipeline, "replica_layout": layout}
    job = scheduled(trained("adam"), replicas=2, sync_interval_batches=3, **parallel)
    trial = matches(job, 4)
    held_out = random_samples(replace(job, samples=50), seed=99)
    write_tsv(tmp_path / "eval.tsv", job, held_out)
    data = {"eval": [str(tmp_path / "eval.tsv")]}
    watched = run(trial.inputs.spec, 4, data=data, train={"eval_every_steps": 4})
    assert_same_bits(watched, trial.output)
    for metric, value in expected_metrics(job, watched.weights, held_out).items():
        assert watched.job["eval"][metric] == pytest.approx(value, rel=1e-5), metric


def test_trained_weights_with_empty_rank_batches(matches):
    """Each epoch ends with a batch of one row, for four workers."""
    matches(replace(trained(), batch_size=20, samples=41), 4)


def test_initial_trained_weights(run, tmp_path):
    # Updates of this size round to nothing, so the export shows the initial weights.
    still = Optimizer("sgd", lr=1e-30)
    job = replace(shop.JOB, sparse=still, dense=still, steps=1)
    spec = write_inputs(job, tmp_path).spec
    del spec["init"]
    weights = run(spec, 2).weights
    features = {feature.name: feature for feature in job.features}
    assert torch.equal(weights[features["history"].position_key], torch.ones(4))
    rate = weights[features["pages"].rate_key].exp().item()
    assert math.exp(-rate * features["pages"].half_life) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("pipeline", "replicas", "workers"),
    [("base", 1, 1), ("sparse_dist", 1, 3), ("semi_sync", 1, 2), ("semi_sync", 2, 4)],
)
def test_every_module_ahead_of_the_step_and_within_it(matches, run, pipeline, replicas, workers):
    job = scheduled(shop.JOB, pipeline=pipeline, replicas=replicas)
    trial = matches(job, workers, shop.write_inputs)
    within = run(trial.inputs.spec, workers, parallel={"pipeline_postproc": False})
    assert within.job["plan"]["prepares_in_step"]
    assert_same_bits(within, trial.output)
