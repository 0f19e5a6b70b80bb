from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.e2e.cluster import Cluster, tessera


@pytest.fixture(scope="session")
def shared() -> Path:
    """The folder beside the checkout that holds public data sets and their job files."""
    folder = Path(__file__).resolve().parents[3] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip(f"the public data sets are not in {folder}")
    return folder


@pytest.fixture
def cluster() -> Iterator[Cluster]:
    """A coordinator with no workers yet."""
    with Cluster() as running:
        yield running


@pytest.fixture(scope="session")
def small_job(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The job file of a synthetic click log: 2,000 rows in 20 steps, and 500 rows to evaluate."""
    folder = tmp_path_factory.mktemp("small_job")
    sizes = ["--samples=2000", "--eval-samples=500", "--batch-size=100", "--table-rows=500,100,20"]
    tessera("synth", "--out", folder, *sizes)
    return folder / "job.yaml"
