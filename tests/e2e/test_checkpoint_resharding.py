"""A checkpoint loads onto any workers and plan, and trains on as one PyTorch process does."""

from dataclasses import replace
from itertools import accumulate, pairwise, product

import pytest
import torch

from tessera.checkpoint import Checkpoint
from tests.e2e.checkpoint_checks import train_to
from tests.e2e.two_hosts import on
from tests.reference import cases
from tests.reference.cases import (
    SPARSE_OPTIMIZERS,
    every_sharding,
    replicated,
    resharded,
    semi_sync,
    with_sharded_dense,
)
from tests.reference.job import Feature, Table
from tests.reference.parity import run_legs, write_inputs

LAYOUTS = list(product([1, 2, 3, 4], ["replicated", "sharded"]))
# The rows of a Williams design, in which each layout follows each other one once. Then it repeats.
WALKS = [
    [LAYOUTS[(first + offset) % len(LAYOUTS)] for offset in (0, 1, -1, 2, -2, 3, -3, 4, 4)]
    for first in range(len(LAYOUTS))
]


@pytest.fixture
def legs_match(pool, tmp_path):
    """Takes each leg's job, its last step and its workers. Returns the legs' trials."""

    def check(*legs):
        runs = [(replace(job, steps=steps), on(pool, workers)) for job, steps, workers in legs]
        trials = run_legs(runs, tmp_path)
        for earlier, trial in pairwise(trials):
            assert trial.output.resumed_step == earlier.job.steps
        for trial, (_, steps, workers) in zip(trials, legs, strict=True):
            assert len(trial.output.job["workers"]) == workers
            assert trial.problems() == [], f"after step {steps}, on {workers} workers"
        assert trials[-1].output.losses == pytest.approx(trials[-1].exact.losses, rel=1e-5)
        return trials

    return check


def test_the_walks_go_from_each_layout_to_each():
    assert {pair for walk in WALKS for pair in pairwise(walk)} == set(product(LAYOUTS, LAYOUTS))


@pytest.mark.parametrize("index", range(len(WALKS)))
def test_from_every_worker_count_sharding_and_dense_mode_to_every_other(legs_match, index):
    """The shifts grow by 1, 2, 3 and so on, so each walk turns each sharding into each."""
    sparse = list(SPARSE_OPTIMIZERS)[index // 2]
    job = every_sharding(sparse, "adagrad" if index % 2 else "adam")
    legs = []
    for leg, shift in enumerate(accumulate(range(len(WALKS[index])))):
        workers, dense = WALKS[index][leg]
        moved = resharded(job, shift)
        if dense == "sharded":
            moved = with_sharded_dense(moved, unit_size=1 + 150 * leg)
        legs.append((moved, 3 + 2 * leg, workers))
    legs_match(*legs)


def test_row_wise_state_under_uneven_column_cuts_merges_by_width(legs_match):
    def cut(sharding):
        job = cases.job_of(Feature("ids", Table("ids", 30, sharding)), sparse="rowwise_adagrad")
        return replace(job, dim=22)

    columns, rows = cut("column_wise"), cut("row_wise")
    trials = legs_match((columns, 4, 4), (columns, 8, 3), (rows, 12, 2), (columns, 16, 2))
    assert len({len(each) for each in trials[0].output.column_slices(columns)["ids"]}) > 1


@pytest.mark.parametrize("sparse", ["rowwise_adagrad", "adam"])
def test_another_replica_count_starts_from_the_average(legs_match, sparse):
    """Every leg ends between two syncs."""
    job = every_sharding(sparse, "adam")
    legs_match(
        (replicated(job, 5), 3, 4),
        (replicated(job, 5, replicas=3), 8, 3),
        (job, 10, 2),
        (replicated(job, 5, replicas=4), 14, 4),
        (resharded(replicated(job, 5), 1), 18, 2),
    )


@pytest.mark.parametrize("interval", [5, None])
def test_as_many_replicas_on_another_plan_keep_their_differences(legs_match, interval):
    tables = [Table(name, 900, name) for name in ("row_wise", "column_wise", "data_parallel")]
    job = cases.job_of(*(Feature(table.name, table) for table in tables), sparse="adam")
    legs_match(
        (replicated(job, interval), 3, 4),
        (resharded(replicated(job, interval), 1), 8, 2),
        (resharded(replicated(job, interval, "interleaved"), 4), 13, 4),
    )


def test_semi_sync_on_other_workers(legs_match):
    job = semi_sync(cases.shared_and_weighted(every_sharding("adam", "adam")), 2, True)
    legs_match(
        (job, 5, 3),
        (with_sharded_dense(resharded(job, 2)), 9, 2),
        (with_sharded_dense(resharded(job, 3)), 13, 4),
        (job, 16, 1),
    )


def test_semi_sync_with_replicas_on_other_workers(legs_match):
    job = semi_sync(replicated(every_sharding("adagrad", "adam"), 3), stash_gradients=True)
    legs_match((job, 5, 4), (job, 9, 2), (job, 12, 4))


def test_trained_id_weights_on_other_workers(legs_match):
    job = cases.with_trained_weights(every_sharding("adam"))
    legs_match((with_sharded_dense(job), 6, 3), (resharded(job, 3), 12, 2))


def test_empty_tiles_and_workers_without_a_tile(legs_match):
    job = cases.job_of(Feature("ids", Table("ids", 2, "row_wise")), sparse="adam", dense="adam")
    legs_match((job, 4, 4), (resharded(job, -1), 8, 3), (job, 12, 4))


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_moving_the_tables_loses_no_bit(pool, tmp_path, dtype):
    """The second step's only row has no ids, so that the tables are saved as they were loaded."""
    job = cases.with_half_tables(every_sharding(), dtype)
    job = replace(job, sparse=SPARSE_OPTIMIZERS["adam"], samples=25)
    spec, data = write_inputs(job, tmp_path).spec, tmp_path / "train.tsv"
    *lines, last = data.read_text().splitlines()
    no_ids = last.split("\t")[: -len(job.features)] + [""] * len(job.features)
    data.write_text("\n".join([*lines, "\t".join(no_ids), ""]))

    saved = Checkpoint(train_to(pool, spec, 1, 4, tmp_path).folder)
    moved = resharded(job, 2).spec(data, spec["init"]["weights"])
    again = Checkpoint(train_to(pool, moved, 2, 3, tmp_path).folder)
    assert (saved.step, again.step) == (1, 2)
    for table in job.tables:
        assert torch.equal(again.tensor(table.key), saved.tensor(table.key))
        for name in ("exp_avg", "exp_avg_sq"):
            state = saved.optimizer_state(table.key)[name]
            assert state.any()
            assert torch.equal(again.optimizer_state(table.key)[name], state)
