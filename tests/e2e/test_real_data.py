"""Public data sets, with their job files unchanged, train as well as in plain PyTorch."""

import pytest

from tests.e2e.cluster import train


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "rows", "auc"), [("criteo", 16_000, 0.735), ("movietweetings", 80_000, 0.80)]
)
def test_reaches_its_auc(shared, tmp_path, name, rows, auc, workers):
    job = train(shared / "jobs" / f"{name}.yaml", workers, tmp_path / "out")
    assert len(job["workers"]) == workers
    assert int(job["samples"]) == rows
    assert job["eval"]["auc"] >= auc
