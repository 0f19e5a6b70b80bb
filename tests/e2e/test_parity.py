"""Sharded training gives the model that one unsharded PyTorch process trains."""

from collections import Counter
from dataclasses import replace

import pytest
import torch

from tests.reference import compare
from tests.reference.cases import (
    DENSE_OPTIMIZERS,
    SPARSE_OPTIMIZERS,
    as_dcn_v2,
    every_sharding,
    in_bf16,
    job_of,
    shared_and_weighted,
    with_half_tables,
)
from tests.reference.job import Feature, Optimizer, Table


def sizes(tiles, axis):
    return sorted(int(tile[f"{axis}_end"]) - int(tile[f"{axis}_begin"]) for tile in tiles)


def assert_tile_counts(job, output):
    launchers = [worker["launcher"] for worker in output.job["workers"]]
    workers, hosts, widest = len(launchers), len(set(launchers)), max(Counter(launchers).values())
    assert hosts == 2 or workers <= 2
    tiles_and_slices = {
        "table_wise": (1, 1),
        "row_wise": (workers, 1),
        "column_wise": (workers, workers),
        "table_row_wise": (widest, 1),
        "table_column_wise": (widest, widest),
        "grid": (workers, hosts),
        "data_parallel": (workers, 1),
    }
    slices = output.column_slices(job)
    for table in job.tables:
        tiles = output.tiles(table.name)
        assert (len(tiles), len(slices[table.name])) == tiles_and_slices[table.sharding], table
        assert len({tile["rank"] for tile in tiles}) == len(tiles), table
        assert min(sizes(tiles, "row")) > 0, table
        if table.sharding.startswith("table_"):
            assert len({launchers[tile["rank"]] for tile in tiles}) == 1, table


@pytest.mark.parametrize("workers", [1, 2, 3, 4])
@pytest.mark.parametrize("sparse", SPARSE_OPTIMIZERS)
def test_every_sharding_under_each_sparse_optimizer(matches, sparse, workers):
    job = every_sharding(sparse)
    trial = matches(job, workers)
    assert_tile_counts(job, trial.output)
    assert trial.output.losses == pytest.approx(trial.exact.losses, rel=1e-5)
    # An epoch of 13 steps and 301 samples, then 7 full batches.
    assert int(trial.output.job["samples"]) == 301 + 7 * 24


@pytest.mark.parametrize("workers", [1, 3, 4])
def test_mean_pooling_divides_by_the_whole_bag(matches, workers):
    matches(every_sharding("rowwise_adagrad", pooling="mean"), workers)


@pytest.mark.parametrize(
    ("sparse", "workers"), [("sgd", 1), ("adagrad", 2), ("rowwise_adagrad", 4), ("adam", 3)]
)
def test_shared_tables_with_weighted_and_unweighted_features(matches, sparse, workers):
    matches(shared_and_weighted(every_sharding(sparse)), workers)


def test_sum_tables_beside_mean_tables_with_many_empty_bags(matches):
    tables = [
        Table(f"{sharding}_{pooling}", 17, sharding, pooling)
        for sharding in ("row_wise", "table_wise", "grid", "data_parallel")
        for pooling in ("mean", "sum")
    ]
    matches(job_of(*(Feature(table.name, table, longest_bag=2) for table in tables)), 4)


@pytest.mark.parametrize(("dim", "workers"), [(3, 4), (7, 3), (33, 2), (130, 4)])
def test_odd_dimensions(matches, dim, workers):
    matches(replace(every_sharding("rowwise_adagrad"), dim=dim), workers)


@pytest.mark.parametrize("sparse", SPARSE_OPTIMIZERS)
def test_ids_that_repeat_hundreds_of_times_update_their_row_once(matches, sparse):
    tables = [Table(name, 3, name, "mean") for name in ("row_wise", "grid", "data_parallel")]
    features = [Feature(table.name, table, longest_bag=60) for table in tables]
    matches(job_of(*features, sparse=sparse), 3)


@pytest.mark.parametrize(("rows", "workers", "blocks"), [(7, 3, [2, 2, 3]), (2, 4, [0, 0, 1, 1])])
def test_uneven_and_empty_tiles(matches, rows, workers, blocks):
    cut, whole = Table("cut", rows, "row_wise"), Table("whole", 11, "table_wise")
    trial = matches(job_of(Feature("a", cut), Feature("b", whole), sparse="adam"), workers)
    assert sizes(trial.output.tiles("cut"), "row") == blocks


def test_workers_that_own_no_tile(matches):
    matches(job_of(Feature("only", Table("only", 30, "table_wise"))), 4)


def test_automatic_placement(matches):
    tables = [Table("large", 400), Table("small", 9), Table("tiny", 2)]
    features = [Feature(table.name, table) for table in tables]
    trial = matches(job_of(*features, sparse="rowwise_adagrad"), 3)
    assert all(len(each) == 1 for each in trial.output.column_slices(trial.job).values())


@pytest.mark.parametrize("workers", [1, 3])
def test_sample_weights(matches, workers):
    trial = matches(replace(every_sharding("adam"), sample_weights=True), workers)
    assert trial.output.losses == pytest.approx(trial.exact.losses, rel=1e-5)


@pytest.mark.parametrize(("batch_size", "samples"), [(3, 31), (10, 21), (13, 40)])
def test_uneven_and_empty_rank_batches(matches, batch_size, samples):
    """Each epoch ends with a batch of one row, for four workers."""
    matches(replace(every_sharding(), batch_size=batch_size, samples=samples), 4)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("dense", DENSE_OPTIMIZERS)
def test_dense_optimizers(matches, dense, workers):
    matches(every_sharding("rowwise_adagrad", dense), workers)


def test_default_learning_rates(matches):
    job = replace(every_sharding(), sparse=Optimizer("rowwise_adagrad"), dense=Optimizer("sgd"))
    matches(job, 2)


@pytest.mark.parametrize(("dense", "workers"), [("sgd", 1), ("adagrad", 2), ("adam", 4)])
def test_dcn_v2(matches, dense, workers):
    matches(as_dcn_v2(shared_and_weighted(every_sharding("adagrad", dense))), workers)


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_half_tables(matches, dtype, workers):
    matches(with_half_tables(every_sharding(), dtype), workers)


BF16_JOBS = {"dlrm": in_bf16(every_sharding()), "dcn_v2": in_bf16(as_dcn_v2(every_sharding()))}


@pytest.mark.parametrize("model", BF16_JOBS)
def test_bf16_dense_layers(matches, model):
    matches(BF16_JOBS[model], 3)


@pytest.mark.parametrize("model", BF16_JOBS)
def test_bf16_rounds_where_the_reference_does(matches, model):
    """After one step, before the runs drift apart, the very same roundings show."""
    trial = matches(replace(BF16_JOBS[model], steps=1), 2)
    for names in compare.groups(trial.job, trial.exact.weights).values():
        rounding = compare.distance(trial.rounded.weights, trial.exact.weights, names)
        assert compare.distance(trial.output.weights, trial.rounded.weights, names) < rounding / 4


def test_rows_that_no_batch_names_keep_their_bits(matches):
    table = Table("wide", 5000, "grid")
    trial = matches(job_of(Feature("ids", table), sparse="adam"), 4)
    changed = (trial.output.weights[table.key] != trial.inputs.initial[table.key]).any(dim=1)
    named = torch.zeros_like(changed).index_fill(0, trial.inputs.samples.bags["ids"].ids, True)
    assert changed.any()
    assert not (changed & ~named).any()
