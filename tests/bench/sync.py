"""The time that two replicas take to sync, beside an average of their whole tables."""

import json
import os
import statistics
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from tests.bench import inputs, sides
from tests.bench.processes import Command, run_together
from tests.bench.workloads import Workload
from tests.reference.job import Job, Parallel

REPLICAS = 2
FLOAT_BYTES = 4
STEPS = 25
TABLE_DIVISOR, BATCH_FACTOR, LONG_INTERVAL = 10, 4, 12


@dataclass(frozen=True)
class SyncCost:
    """Of one sync, on average. Bytes are those that one replica puts in."""

    case: str
    table_rows: int
    syncs: int
    rows: float
    bytes: float
    seconds: float


@dataclass(frozen=True)
class SyncComparison:
    workload: str
    optimizer: str
    tessera: list[SyncCost]
    whole_tables: SyncCost


def _job(workload: Workload, optimizer: str, interval: int = 1) -> Job:
    """No table is data-parallel, since those take no part in a sync."""
    job = workload.job(optimizer)
    features = [replace(f, table=replace(f.table, sharding="table_wise")) for f in job.features]
    parallel = Parallel(replicas=REPLICAS, sync_interval_batches=interval)
    return replace(job, features=tuple(features), parallel=parallel)


def _tessera(
    setup: sides.Setup, case: str, workload: Workload, optimizer: str, interval: int
) -> SyncCost:
    sides.log(f"{workload.name}, {optimizer}: {case}")
    with tempfile.TemporaryDirectory(dir=setup.scratch) as name:
        folder = Path(name)
        data = inputs.synthesize(setup.tessera, workload, folder, "parquet")
        spec = sides.tessera_spec(_job(workload, optimizer, interval), data, weights=None)
        sides.train(replace(setup, workers=REPLICAS), spec, folder)
        sync = json.loads((folder / "out" / "job.json").read_text())["sync"]
    syncs = int(sync["syncs"])
    means = (float(sync[figure]) / syncs for figure in ("rows", "bytes", "seconds"))
    return SyncCost(case, sum(workload.rows), syncs, *means)


def _whole_tables(setup: sides.Setup, workload: Workload, optimizer: str) -> SyncCost:
    sides.log(f"{workload.name}, {optimizer}: whole tables in PyTorch")
    rows = sum(workload.rows)
    floats = rows * (workload.dim + (1 if optimizer == "rowwise_adagrad" else workload.dim))
    environment = os.environ | sides.TORCHREC_ALLOCATOR | {"GLOO_SOCKET_IFNAME": "lo"}
    environment["OMP_NUM_THREADS"] = str(max(1, sides.cores() // REPLICAS))
    script = Path(__file__).with_name("whole_average_peer.py")
    with tempfile.TemporaryDirectory(dir=setup.scratch) as name:
        commands = [
            Command([setup.peer_python, script, name, *map(str, task)], environment)
            for task in ((rank, REPLICAS, floats) for rank in range(REPLICAS))
        ]
        run_together(commands, Path(name) / "log", setup.timeout)
        timings: dict[str, list[float]] = json.loads((Path(name) / "seconds.json").read_text())
    medians = {way: statistics.median(seconds) for way, seconds in timings.items()}
    for way, seconds in medians.items():
        sides.log(f"  {way}: {seconds * 1e3:.0f} ms")
    best = min(medians, key=medians.__getitem__)
    case = f"PyTorch, whole tables {best}"
    return SyncCost(case, rows, len(timings[best]), rows, floats * FLOAT_BYTES, medians[best])


def compare_syncs(setup: sides.Setup, workload: Workload, optimizer: str) -> SyncComparison:
    smaller = replace(workload, rows=tuple(max(1, n // TABLE_DIVISOR) for n in workload.rows))
    larger_batches = replace(
        workload,
        batch_size=workload.batch_size * BATCH_FACTOR,
        steps=max(2, workload.steps // BATCH_FACTOR),
    )
    cases = {
        "Tessera": (workload, 1),
        f"Tessera, 1/{TABLE_DIVISOR} of the tables": (smaller, 1),
        f"Tessera, {BATCH_FACTOR}x the batch": (larger_batches, 1),
        f"Tessera, interval {LONG_INTERVAL}": (workload, LONG_INTERVAL),
    }
    costs = [
        _tessera(setup, case, variant, optimizer, interval)
        for case, (variant, interval) in cases.items()
    ]
    return SyncComparison(
        workload.name, optimizer, costs, _whole_tables(setup, workload, optimizer)
    )
