"""What replicas cost a job in AUC, and how much of that moment scaling gives back."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.bench import sides
from tests.bench.processes import RunError
from tests.e2e.cluster import Cluster, Json

REPLICAS = (2, 4)
ADAGRADS = ("adagrad", "rowwise_adagrad")


@dataclass(frozen=True)
class Setting:
    replicas: int
    moment_scaling: bool
    # The others are data-parallel, and train as they do with one replica.
    sharded_tables: int
    # One for each seed.
    aucs: list[float]


@dataclass(frozen=True)
class Study:
    job: str
    optimizer: str
    # The first is the one replica that the others are held against.
    settings: list[Setting]


def _train(pool: Cluster, job_file: Path, replicas: int, overrides: list[str]) -> Json:
    saving = ["export.enabled=false", "checkpoint.enabled=false"]
    overrides = [*overrides, f"parallel.replicas={replicas}", *saving]
    with tempfile.TemporaryDirectory(dir=pool.folder) as folder:
        flags = [f"--workers={replicas}", f"--out={folder}/out", "--json"]
        flags += [f"--set={override}" for override in overrides]
        result = pool.tessera("submit", job_file, *flags, check=False)
    if result.returncode != 0:
        raise RunError(f"exit code {result.returncode}:\n{result.stderr}")
    job: Json = json.loads(result.stdout)
    if "auc" not in job.get("eval", {}):
        raise RunError(f"no AUC: {job_file} needs data.eval")
    return job


def _setting(jobs: list[Json], replicas: int, moment_scaling: bool) -> Setting:
    sharded = sum(not table.get("replicated") for table in jobs[0]["plan"]["tables"])
    return Setting(replicas, moment_scaling, sharded, [job["eval"]["auc"] for job in jobs])


def _study(pool: Cluster, job_file: Path, seeds: range) -> Study:
    def train_each_seed(replicas: int, *overrides: str) -> list[Json]:
        sides.log(" ".join([f"{job_file.name}: parallel.replicas={replicas}", *overrides]))
        return [_train(pool, job_file, replicas, [f"seed={seed}", *overrides]) for seed in seeds]

    plain = train_each_seed(1)
    (optimizer,) = plain[0]["spec"]["optimizer"]["sparse"]
    if optimizer not in ADAGRADS:
        raise RunError(f"{optimizer} in {job_file}: moment scaling needs {' or '.join(ADAGRADS)}")
    settings = [_setting(plain, 1, False)]
    for replicas in REPLICAS:
        for scaled in (False, True):
            override = f"optimizer.sparse.{optimizer}.moment_scaling={json.dumps(scaled)}"
            settings.append(_setting(train_each_seed(replicas, override), replicas, scaled))
    return Study(job_file.name, optimizer, settings)


def study_moment_scaling(job_files: list[Path], seeds: int) -> list[Study]:
    """Each replica is one worker."""
    with Cluster() as pool:
        pool.add_launcher(max(REPLICAS))
        return [_study(pool, job_file, range(1, seeds + 1)) for job_file in job_files]
