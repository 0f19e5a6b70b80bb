"""What must not change a job's result: reruns, the pipeline, evaluation and the worker count."""

import math
from dataclasses import replace

import pytest
import torch

from tests.e2e.parity_checks import assert_same_bits, expected_metrics
from tests.e2e.two_hosts import on
from tests.reference import tensor_file
from tests.reference.cases import (
    as_dcn_v2,
    every_sharding,
    in_bf16,
    job_of,
    shared_and_weighted,
    with_half_tables,
)
from tests.reference.job import Feature, Optimizer, Table
from tests.reference.parity import run_trial, write_inputs
from tests.reference.samples import random_samples, write_tsv
from tests.reference.trainer import Trainer

JOB = shared_and_weighted(every_sharding("adam", "adam"))


@pytest.mark.parametrize(
    "job", [JOB, in_bf16(as_dcn_v2(with_half_tables(JOB, "bf16")))], ids=["fp32", "bf16"]
)
def test_reruns_are_bitwise_equal(run, tmp_path, job):
    spec = write_inputs(job, tmp_path).spec
    del spec["init"]
    assert_same_bits(*(run(spec, 4, seed=5, data={"shuffle": True}) for _ in range(2)))


@pytest.mark.parametrize("workers", [1, 4])
def test_base_and_sparse_dist_are_bitwise_equal(run, tmp_path, workers):
    spec = write_inputs(JOB, tmp_path).spec
    pipelines = ("base", "sparse_dist")
    assert_same_bits(*(run(spec, workers, parallel={"pipeline": name}) for name in pipelines))


@pytest.mark.parametrize("pipeline", ["base", "sparse_dist"])
def test_evaluation_during_training_changes_nothing(run, tmp_path, pipeline):
    spec = write_inputs(JOB, tmp_path).spec | {"parallel": {"pipeline": pipeline}}
    watched = run(spec, 4, data={"eval": spec["data"]["train"]}, train={"eval_every_steps": 3})
    assert watched.job["eval"]["auc"] > 0.5
    assert_same_bits(watched, run(spec, 4))


def test_initial_weights_follow_the_seed_and_not_the_workers(run, tmp_path):
    # Updates of this size round to nothing, so the export shows the initial weights.
    still = Optimizer("sgd", lr=1e-30)
    job = replace(every_sharding(), sparse=still, dense=still, steps=1)
    spec = write_inputs(job, tmp_path).spec
    del spec["init"]
    one, three, reseeded = run(spec, 1, seed=7), run(spec, 3, seed=7), run(spec, 1, seed=8)
    for name, tensor in one.weights.items():
        assert torch.equal(tensor, three.weights[name]), name
        assert not torch.equal(tensor, reseeded.weights[name]), name
    for table in job.tables:
        values, bound = one.weights[table.key], math.sqrt(1 / table.rows)
        assert -bound <= values.min() < -0.9 * bound < 0.9 * bound < values.max() <= bound
        assert len(values.unique()) > 0.99 * values.numel()


def test_shuffled_training_is_the_same_on_one_and_three_workers(pool, run, tmp_path):
    """The order is Tessera's own, so the allowance comes from the same job in file order."""
    trial = run_trial(every_sharding(), tmp_path, on(pool, 1))
    one, three = (run(trial.inputs.spec, count, data={"shuffle": True}) for count in (1, 3))
    assert three.losses == pytest.approx(one.losses, rel=1e-5)
    assert one.losses != pytest.approx(trial.output.losses, rel=1e-2)
    for deviation in trial.deviations(trial.output.weights):
        difference = one.weights[deviation.name] - three.weights[deviation.name]
        assert difference.abs().max() <= deviation.allowed, deviation.name


def test_an_export_starts_the_next_job(run, tmp_path):
    """Under SGD, an epoch and then another from its export are two epochs."""
    spec = write_inputs(replace(every_sharding("sgd"), samples=240), tmp_path).spec
    first = run(spec, 4, train={"max_steps": 10})
    second = run(spec, 4, train={"max_steps": 10}, init={"weights": str(first.export)})
    assert second.export.read_bytes() == run(spec, 4).export.read_bytes()


@pytest.mark.parametrize(("sample_weights", "workers"), [(False, 1), (True, 3)])
def test_metrics_match_scikit_learn(run, tmp_path, sample_weights, workers):
    job = replace(every_sharding(), sample_weights=sample_weights)
    held_out = random_samples(replace(job, samples=433), seed=99)
    write_tsv(tmp_path / "eval.tsv", job, held_out)
    spec = write_inputs(job, tmp_path).spec
    output = run(spec, workers, data={"eval": [str(tmp_path / "eval.tsv")]})
    for name, value in expected_metrics(job, output.weights, held_out).items():
        assert output.job["eval"][name] == pytest.approx(value, rel=1e-5), name


def test_auc_groups_tied_scores(run, tmp_path):
    job = job_of(Feature("ids", Table("ids", 2, "row_wise"), longest_bag=1))
    held_out = random_samples(job, seed=99)
    held_out.dense.zero_()  # That leaves three different rows.
    write_tsv(tmp_path / "eval.tsv", job, held_out)
    output = run(write_inputs(job, tmp_path).spec, 3, data={"eval": [str(tmp_path / "eval.tsv")]})
    expected = expected_metrics(job, output.weights, held_out)["auc"]
    assert output.job["eval"]["auc"] == pytest.approx(expected, rel=1e-9)


TABLE = JOB.tables[1].key
LAYER = "over_arch.model.1.weight"


def error_of(pool, spec, folder):
    """The job must fail and export nothing, and leave the pool whole."""
    job = pool.submit(spec, 3, folder / "out", check=False)
    assert job["state"] == "FAILED"
    assert not (folder / "out" / "export").exists()
    pool.wait_for_workers(4)
    return job["error"]


@pytest.mark.parametrize("name", [TABLE, LAYER])
def test_initial_weights_that_lack_a_tensor(pool, tmp_path, name):
    inputs = write_inputs(JOB, tmp_path)
    del inputs.initial[name]
    tensor_file.save(tmp_path / "initial.safetensors", inputs.initial)
    error = error_of(pool, inputs.spec, tmp_path)
    assert "initial.safetensors" in error
    assert name in error


@pytest.mark.parametrize("name", [TABLE, LAYER])
def test_initial_weights_of_the_wrong_shape(pool, tmp_path, name):
    inputs = write_inputs(JOB, tmp_path)
    right = inputs.initial[name]
    tensor_file.save(tmp_path / "initial.safetensors", inputs.initial | {name: right.T})
    error = error_of(pool, inputs.spec, tmp_path)
    for part in ("initial.safetensors", name, str(list(right.shape)), str(list(right.T.shape))):
        assert part in error


@pytest.mark.parametrize("end", [0, 5, 100, -1])
def test_truncated_initial_weights(pool, tmp_path, end):
    spec = write_inputs(JOB, tmp_path).spec
    weights = tmp_path / "initial.safetensors"
    weights.write_bytes(weights.read_bytes()[:end])
    assert "initial.safetensors" in error_of(pool, spec, tmp_path)


def test_a_diverging_loss_fails_the_job_and_names_the_step(pool, tmp_path):
    job = replace(JOB, sparse=Optimizer("sgd", lr=1e30))
    inputs = write_inputs(job, tmp_path)
    losses = Trainer(job, inputs.initial, torch.float32).train(inputs.samples).losses
    assert [math.isfinite(loss) for loss in losses[:2]] == [True, False]
    error = error_of(pool, inputs.spec, tmp_path)
    assert "loss" in error
    assert "step 2" in error
