"""Measures each worker's memory for the dense layers, replicated and sharded.

    ./dev exec env TESSERA_BIN="$(./dev build)" python -m tests.bench.dense_memory

The figure is the highest peak of any worker's resident memory, less that of the same job with tiny
layers. The exit code is 1 if under `dense: sharded` it does not fall as workers are added.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from tests.bench import inputs, sides
from tests.bench.processes import Peaks
from tests.bench.workloads import Workload
from tests.e2e.cluster import Cluster, Json, program
from tests.reference.job import Optimizer, Parallel

MIB = 1 << 20
MODES = ("replicated", "sharded")
TINY = Workload(
    "dense-memory",
    rows=(1000,) * 4,
    dim=16,
    bag_sizes=(1,) * 4,
    zipf=0,
    bottom=(16,),
    top=(16, 1),
    batch_size=64,
    steps=4,
)


def peak_bytes(cluster: Cluster, spec: Json, workers: int) -> int:
    """The highest that any worker's memory has been, up to this job's end."""
    peaks, launcher = Peaks(), cluster.launchers[0]
    job_id = cluster.submit(spec, workers, wait=False)["id"]

    def has_succeeded(job: Json) -> bool:
        peaks.sample([launcher.pid])
        return bool(job["state"] == "SUCCEEDED")

    cluster.wait_for_job(job_id, has_succeeded, "its end")
    return max(peaks.named("tessera-worker"))


def dense_bytes(large: Workload, mode: str, workers: int, data: Path) -> int:
    def spec_of(workload: Workload) -> Json:
        job = workload.job("rowwise_adagrad")
        job = replace(job, dense=Optimizer("adam", lr=1e-5), parallel=Parallel(dense=mode))
        return sides.tessera_spec(job, data, weights=None)

    with Cluster() as cluster:
        cluster.add_launcher(workers)
        rest = peak_bytes(cluster, spec_of(TINY), workers)
        return peak_bytes(cluster, spec_of(large), workers) - rest


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--width", type=int, default=2048, help="of the top layers (default: 2048)")
    add("--layers", type=int, default=16, help="square ones (default: 16)")
    add("--workers", nargs="+", type=int, default=[1, 2, 4], help="default: 1 2 4")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    large = replace(TINY, top=(arguments.width,) * (arguments.layers + 1) + (1,))
    sharded = []
    print("| Workers | `replicated`, MiB | `sharded`, MiB |\n|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="tessera-bench-") as scratch:
        data = inputs.synthesize(program(), TINY, Path(scratch), "parquet")
        for workers in sorted(set(arguments.workers)):
            dense = {mode: dense_bytes(large, mode, workers, data) for mode in MODES}
            sharded.append(dense["sharded"])
            cells = " | ".join(f"{dense[mode] / MIB:,.0f}" for mode in MODES)
            print(f"| {workers} | {cells} |", flush=True)
    return int(any(more >= fewer for fewer, more in pairwise(sharded)))


if __name__ == "__main__":
    sys.exit(main())
