"""The reference and the comparison themselves: honest rounding passes, and small faults do not."""

from dataclasses import replace
from itertools import combinations

import pytest
import safetensors.torch
import torch

from tests.reference import compare, model, tensor_file
from tests.reference.cases import (
    SPARSE_OPTIMIZERS,
    every_sharding,
    in_bf16,
    scheduled,
    semi_sync,
    with_half_tables,
    with_moment_scaling,
)
from tests.reference.samples import random_samples
from tests.reference.trainer import Trainer


class Comparison:
    """Holds float32 trainers, standing in for Tessera, against the reference for a job."""

    def __init__(self, job):
        self.job = job
        self.samples, self.initial = random_samples(job, 0), model.random_weights(job, 0)
        self.references = (self.initial, self.train(job, torch.float64), self.train(job))

    def train(self, job, dtype=torch.float32, slices=None):
        return Trainer(job, self.initial, dtype, slices).train(self.samples).weights

    def failures(self, found):
        deviations = compare.compare_float32(found, *self.references)
        return {each.name for each in deviations if not each.ok}

    def reduced_failures(self, found):
        deviations = compare.compare_reduced(self.job, found, *self.references)
        return {each.name for each in deviations if not each.ok}


@pytest.fixture(scope="module", params=SPARSE_OPTIMIZERS)
def comparison(request):
    return Comparison(every_sharding(request.param))


def test_training_moves_every_tensor_far_beyond_its_allowance(comparison):
    for each in compare.compare_float32(comparison.references[-1], *comparison.references):
        assert each.ok
        assert each.moved > 1000 * each.allowed, each


def test_a_learning_rate_that_is_off_by_a_ten_thousandth_is_caught(comparison):
    job = comparison.job
    found = comparison.train(replace(job, sparse=replace(job.sparse, lr=job.sparse.lr * 1.0001)))
    assert comparison.failures(found) >= {table.key for table in job.tables}


@pytest.mark.parametrize("fault", [1e-5, float("nan")])
def test_one_wrong_element_is_caught(comparison, fault):
    found = comparison.train(comparison.job)
    key = comparison.job.tables[3].key
    found[key].detach()[5, 7] += fault
    assert comparison.failures(found) == {key}


def test_column_slices_matter_under_rowwise_adagrad():
    comparison = Comparison(every_sharding("rowwise_adagrad"))
    found = comparison.train(comparison.job, slices={"grid": [range(6), range(6, 12)]})
    assert comparison.job.tables[5].key in comparison.failures(found)


@pytest.mark.parametrize(
    "job", [with_half_tables(every_sharding(), "bf16"), in_bf16(every_sharding())]
)
def test_the_comparison_for_16_bits_catches_updates_a_fifth_too_small(job):
    comparison = Comparison(job)
    assert comparison.reduced_failures(comparison.train(job)) == set()
    found = comparison.train(replace(job, sparse=replace(job.sparse, lr=job.sparse.lr * 0.8)))
    assert comparison.reduced_failures(found) >= {table.key for table in job.tables}


def test_no_two_schedules_come_within_a_hundred_allowances_of_each_other():
    job = every_sharding("adagrad")
    one, contiguous, interleaved = [[0]], [[0, 1], [2, 3]], [[0, 2], [1, 3]]
    schedules = {
        "plain": (job, one),
        "interval 1": (job, contiguous),
        "interleaved": (job, interleaved),
        "interval 3": (scheduled(job, sync_interval_batches=3), contiguous),
        "interval 4": (scheduled(job, sync_interval_batches=4), contiguous),
        "no sync": (scheduled(job, sync_interval_batches=0), contiguous),
        "moment scaling": (with_moment_scaling(job), contiguous),
        "semi_sync": (semi_sync(job), one),
        "semi_sync from batch 1": (semi_sync(job, start_batch=1), one),
        "stashed gradients": (semi_sync(job, stash_gradients=True), one),
        "semi_sync with replicas": (semi_sync(job), contiguous),
    }
    samples, initial = random_samples(job, 0), model.random_weights(job, 0)
    results = {
        name: [
            Trainer(schedule, initial, dtype, replica_ranks=ranks).train(samples).weights
            for dtype in (torch.float64, torch.float32)
        ]
        for name, (schedule, ranks) in schedules.items()
    }
    tables = {table.key for table in job.tables}
    for left, right in combinations(results, 2):
        for each in compare.compare_float32(results[left][0], initial, *results[right]):
            assert each.name not in tables or each.error > 100 * each.allowed, (left, right)


@pytest.mark.parametrize("dtype", model.STORAGE)
def test_tensor_files_agree_with_the_safetensors_library(tmp_path, dtype):
    weights = model.random_weights(with_half_tables(every_sharding(), dtype), 0)
    tensor_file.save(tmp_path / "ours", weights)
    safetensors.torch.save_file(weights, tmp_path / "theirs", {"note": "ignored"})
    for read in (
        safetensors.torch.load_file(tmp_path / "ours"),
        tensor_file.load(tmp_path / "theirs"),
    ):
        torch.testing.assert_close(read, weights, rtol=0, atol=0)
