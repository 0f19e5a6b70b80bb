"""The reference and the comparison themselves: honest rounding passes, and small faults do not."""

from dataclasses import replace

import pytest
import safetensors.torch
import torch

from tests.reference import compare, model, tensor_file
from tests.reference.cases import SPARSE_OPTIMIZERS, every_sharding, in_bf16, with_half_tables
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
