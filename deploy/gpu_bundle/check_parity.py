"""Trains whole jobs on a pool of workers and holds them against PyTorch on the CPU.

TESSERA_TEST_DEVICE names the workers' device. The last line of the output sums up.
"""

import argparse
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from tests.e2e.cluster import DEVICE, Cluster
from tests.reference import cases
from tests.reference.cases import every_sharding
from tests.reference.job import Job
from tests.reference.parity import RunJob, run_spec, run_trial, write_inputs

JOBS = {
    **{f"dlrm, {name}": every_sharding(name) for name in cases.SPARSE_OPTIMIZERS},
    "mean pooling": every_sharding("rowwise_adagrad", "adagrad", pooling="mean"),
    "shared and weighted": cases.shared_and_weighted(every_sharding("adam", "adam")),
    "odd width": replace(every_sharding(), dim=7, sample_weights=True),
    "width 128": replace(every_sharding("rowwise_adagrad"), dim=128),
    "batches of one row": replace(every_sharding(), batch_size=3, samples=31),
    "dcn_v2": cases.as_dcn_v2(every_sharding()),
    "bf16 dlrm": cases.in_bf16(every_sharding()),
    "bf16 dcn_v2": cases.in_bf16(cases.as_dcn_v2(every_sharding())),
    "fp16 tables": cases.with_half_tables(every_sharding(), "fp16"),
    "bf16 tables": cases.with_half_tables(every_sharding(), "bf16"),
}

# Returns what went wrong.
Case = Callable[[Path, RunJob], list[str]]


def against_pytorch(job: Job, folder: Path, run: RunJob) -> list[str]:
    return run_trial(job, folder, run).problems()


def bitwise_rerun(folder: Path, run: RunJob) -> list[str]:
    """Batches are large enough for many threads to meet at each row."""
    job = replace(cases.with_half_tables(every_sharding(), "bf16"), batch_size=2048, samples=5000)
    spec = write_inputs(job, folder).spec
    first, second = (run_spec(spec, folder / name, run).export for name in ("first", "second"))
    return [] if first.read_bytes() == second.read_bytes() else ["the exports differ"]


def add_workers(cluster: Cluster, workers: int) -> None:
    if DEVICE == "cpu" or workers <= torch.cuda.device_count():
        cluster.add_launcher(workers)
        return
    # NCCL refuses two ranks on one card, unless it takes them for two hosts.
    for host in range(workers):
        network = {"NCCL_HOSTID": f"host-{host}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"}
        cluster.add_launcher(1, env=network)


def problems_of(case: Case, workers: int, cluster: Cluster) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            return case(Path(folder), lambda job_file, out: cluster.submit(job_file, workers, out))
        except Exception:  # The further cases may still tell something.
            return [traceback.format_exc()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, required=True)
    workers = parser.parse_args().workers
    torch.set_num_threads(1)
    checks: dict[str, Case] = {name: partial(against_pytorch, job) for name, job in JOBS.items()}
    checks["bitwise rerun"] = bitwise_rerun

    failed = []
    with Cluster() as cluster:
        add_workers(cluster, workers)
        for name, case in checks.items():
            problems = problems_of(case, workers, cluster)
            print(f"{name}: {'FAILED' if problems else 'ok'}", *problems, sep="\n  ", flush=True)
            if problems:
                failed.append(name)
        for launcher in cluster.launchers:
            print(launcher.stderr)
    summary = f"{len(checks) - len(failed)} of {len(checks)} cases match"
    print(summary + (f"; not: {'; '.join(failed)}" if failed else ""))
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
