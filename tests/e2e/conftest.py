import copy
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.e2e.cluster import FINAL_STATES, Cluster, tessera
from tests.e2e.faults.arming import Faults
from tests.e2e.faults.rig import Rig, TinyJob, faulty_pool
from tests.e2e.two_hosts import on, two_hosts
from tests.reference.parity import run_spec, run_trial, write_inputs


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


@pytest.fixture(scope="module")
def pool() -> Iterator[Cluster]:
    with two_hosts() as running:
        yield running


@pytest.fixture(scope="session")
def tiny(tmp_path_factory: pytest.TempPathFactory) -> TinyJob:
    return TinyJob(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def faults(tmp_path: Path) -> Faults:
    return Faults(tmp_path / "faults")


@pytest.fixture(scope="module")
def shared_rig(tiny: TinyJob) -> Iterator[Rig]:
    with faulty_pool(tiny, hosts=[2]) as running:
        yield running


@pytest.fixture
def rig(shared_rig: Rig) -> Iterator[Rig]:
    """The module's launcher of two workers. The test must leave them idle, and no other process."""
    yield shared_rig
    shared_rig.faults.disarm_all()
    for job in shared_rig.cluster.jobs():
        if job["state"] not in FINAL_STATES:
            shared_rig.cluster.cancel(job["id"])
    shared_rig.assert_only_the_pool_is_left(2)


@pytest.fixture
def matches(pool, tmp_path):
    """Runs a job, asserts that every tensor matches the reference, and returns the trial."""

    def check(job, workers, write=write_inputs):
        trial = run_trial(job, tmp_path, on(pool, workers), write)
        assert trial.problems() == []
        assert len(trial.output.job["workers"]) == workers
        return trial

    return check


@pytest.fixture
def run(pool, tmp_path_factory):
    """Runs a spec, with the given fields of its sections replaced."""

    def run_changed(spec, workers, **sections):
        spec = copy.deepcopy(spec)
        for name, value in sections.items():
            spec[name] = spec.get(name, {}) | value if isinstance(value, dict) else value
        return run_spec(spec, tmp_path_factory.mktemp("job"), on(pool, workers))

    return run_changed
