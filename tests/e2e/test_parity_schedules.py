"""Replicas and semi-sync train the model that PyTorch trains on the same schedule."""

from dataclasses import replace

import pytest
import torch

from tests.e2e.parity_checks import assert_same_bits, expected_metrics
from tests.reference.cases import (
    every_sharding,
    job_of,
    replicated,
    scheduled,
    semi_sync,
    shared_and_weighted,
    with_half_tables,
    with_moment_scaling,
)
from tests.reference.job import Feature, Table
from tests.reference.parity import write_inputs
from tests.reference.samples import random_samples, write_tsv
from tests.reference.trainer import Trainer

RANKS = {"contiguous": [[0, 1], [2, 3]], "interleaved": [[0, 2], [1, 3]]}
# Of 20 batches, interval 3 syncs after 0, 3, 6, 9, 12, 15 and 18.
SYNCS = {1: 20, 3: 7, 0: 0, None: 0}


def sync_figure(output, name):
    return float(output.job.get("sync", {}).get(name, 0))


@pytest.mark.parametrize("layout", RANKS)
def test_sgd_synced_at_every_batch_is_one_plain_process(matches, layout):
    plain = replace(shared_and_weighted(every_sharding("sgd")), sample_weights=True)
    trial = matches(scheduled(plain, replicas=2, replica_layout=layout), 4)
    assert trial.output.replica_ranks == RANKS[layout]
    assert sync_figure(trial.output, "syncs") == 20
    exact, rounded = (
        Trainer(plain, trial.inputs.initial, dtype).train(trial.inputs.samples)
        for dtype in (torch.float64, torch.float32)
    )
    assert replace(trial, exact=exact, rounded=rounded).problems() == []
    assert trial.output.losses == pytest.approx(exact.losses, rel=1e-5)


@pytest.mark.parametrize(
    ("sparse", "interval", "layout"),
    [
        ("sgd", 3, "interleaved"),
        ("sgd", None, "contiguous"),
        ("adagrad", 1, "interleaved"),
        ("adagrad", 3, "contiguous"),
        ("adagrad", 0, "interleaved"),
        ("rowwise_adagrad", 1, "contiguous"),
        ("rowwise_adagrad", 3, "interleaved"),
        ("rowwise_adagrad", None, "interleaved"),
        ("adam", 1, "interleaved"),
        ("adam", 3, "contiguous"),
        ("adam", 0, "contiguous"),
    ],
)
def test_each_interval_under_each_sparse_optimizer(matches, sparse, interval, layout):
    trial = matches(replicated(shared_and_weighted(every_sharding(sparse)), interval, layout), 4)
    assert trial.output.replica_ranks == RANKS[layout]
    assert trial.output.losses == pytest.approx(trial.exact.losses, rel=1e-5)
    assert sync_figure(trial.output, "interval_batches") == (interval or 0)
    assert sync_figure(trial.output, "syncs") == SYNCS[interval]
    for name in ("rows", "bytes", "seconds", "drift"):
        assert (sync_figure(trial.output, name) > 0) == bool(interval), name


def test_one_replica_never_syncs(matches):
    trial = matches(scheduled(every_sharding(), sync_interval_batches=3), 2)
    assert trial.output.replica_ranks == [[0, 1]]
    assert sync_figure(trial.output, "syncs") == 0


@pytest.mark.parametrize("pipeline", ["base", "sparse_dist"])
def test_three_replicas_of_one_worker(matches, pipeline):
    job = replicated(every_sharding("adam", "adam", pooling="mean"), 3, replicas=3)
    trial = matches(scheduled(job, pipeline=pipeline), 3)
    assert trial.output.replica_ranks == [[0], [1], [2]]
    assert sync_figure(trial.output, "syncs") == SYNCS[3]


def test_a_replica_whose_part_of_a_batch_is_empty(matches):
    """Each epoch ends with a batch of one row."""
    matches(replicated(replace(every_sharding("adam"), batch_size=10, samples=21), 3), 4)


@pytest.mark.parametrize(("sparse", "interval"), [("rowwise_adagrad", 1), ("adam", 3)])
def test_a_sync_of_large_tables_moves_only_the_touched_rows(matches, sparse, interval):
    tables = [Table(sharding, 5000, sharding) for sharding in ("row_wise", "table_wise")]
    job = job_of(*(Feature(table.name, table) for table in tables), sparse=sparse)
    trial = matches(replicated(job, interval), 4)
    rows, touched = 0, set()
    for index, batch in enumerate(trial.inputs.samples.batches(job.batch_size, job.steps)):
        touched |= {(name, row) for name, bags in batch.bags.items() for row in bags.ids.tolist()}
        if index % interval == 0:
            rows += len(touched)
            touched.clear()
    assert sync_figure(trial.output, "rows") == rows


@pytest.mark.parametrize(("dtype", "interval"), [("fp16", 1), ("bf16", 3)])
def test_half_tables(matches, dtype, interval):
    matches(replicated(with_half_tables(every_sharding(), dtype), interval), 4)


@pytest.mark.parametrize(
    ("sparse", "scale", "replicas"),
    [("adagrad", None, 2), ("rowwise_adagrad", None, 4), ("rowwise_adagrad", 1.5, 2)],
)
def test_moment_scaling(matches, sparse, scale, replicas):
    job = with_moment_scaling(every_sharding(sparse), scale)
    matches(replicated(job, 3, replicas=replicas), 4)


@pytest.mark.parametrize(
    ("sparse", "dense", "start_batch", "stash", "workers"),
    [
        ("sgd", "sgd", 0, False, 1),
        ("rowwise_adagrad", "adagrad", 5, False, 4),
        ("adagrad", "adam", 0, True, 2),
        # Batch 12 is the last of its epoch.
        ("adam", "adam", 12, True, 3),
    ],
)
def test_semi_sync(matches, sparse, dense, start_batch, stash, workers):
    job = shared_and_weighted(every_sharding(sparse, dense))
    trial = matches(semi_sync(job, start_batch, stash), workers)
    assert trial.output.losses == pytest.approx(trial.exact.losses, rel=1e-5)


@pytest.mark.parametrize(
    ("sparse", "interval", "start_batch", "stash"), [("adagrad", 1, 0, False), ("adam", 3, 4, True)]
)
def test_semi_sync_with_replicas(matches, sparse, interval, start_batch, stash):
    job = replicated(every_sharding(sparse, "adam"), interval, "interleaved")
    trial = matches(semi_sync(job, start_batch, stash), 4)
    assert sync_figure(trial.output, "syncs") == SYNCS[interval]


WATCHED = {
    "replicas": replicated(every_sharding("adam"), 7),
    "replicas that never sync": replicated(every_sharding(), 0, "interleaved"),
    "semi_sync": semi_sync(every_sharding("adam", "adam"), stash_gradients=True),
    "semi_sync with replicas": semi_sync(replicated(every_sharding(), 7), start_batch=2),
    "bf16 replicas": replicated(with_half_tables(every_sharding(), "bf16"), 7),
}


@pytest.mark.parametrize("name", WATCHED)
def test_evaluation_sees_the_average_and_changes_nothing(matches, run, tmp_path, name):
    """The export is the reference's average, and the metrics are the export's."""
    job = WATCHED[name]
    trial = matches(job, 4)
    held_out = random_samples(replace(job, samples=100), seed=99)
    write_tsv(tmp_path / "eval.tsv", job, held_out)
    data = {"eval": [str(tmp_path / "eval.tsv")]}
    watched = run(trial.inputs.spec, 4, data=data, train={"eval_every_steps": 3})
    assert_same_bits(watched, trial.output)
    for figure in ("syncs", "rows", "bytes"):
        assert sync_figure(watched, figure) == sync_figure(trial.output, figure), figure
    for metric, value in expected_metrics(job, watched.weights, held_out).items():
        assert watched.job["eval"][metric] == pytest.approx(value, rel=1e-5), metric


def test_reruns_with_replicas_under_semi_sync_are_bitwise_equal(run, tmp_path):
    job = semi_sync(replicated(with_half_tables(every_sharding(), "bf16"), 3))
    spec = write_inputs(job, tmp_path).spec
    del spec["init"]
    assert_same_bits(*(run(spec, 4, seed=5, data={"shuffle": True}) for _ in range(2)))
