"""Times checkpoints against this machine's disk and memory, through the real commands.

    ./dev exec env TESSERA_BIN="$(./dev build)" python -m tests.bench.checkpoint

It needs twice the state in memory, and three times on disk. The exit code is 1 if an increment is
too large; speed never decides it.
"""

import argparse
import json
import math
import signal
import statistics
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tests.bench import inputs, machine, sides
from tests.bench.processes import RunError
from tests.bench.workloads import Workload
from tests.e2e.cluster import Cluster, Json, program
from tests.reference.job import Job
from tests.reference.parity import changed
from tests.reference.samples import read_tsv

TABLES, DIM, FLOAT_BYTES = 8, 128, 4
STEPS_IN_EPOCH = 40
CHANGED_SHARE = 0.01
MAX_INCREMENT_SHARE = 0.03
ENDLESS = 10**12


@dataclass(frozen=True)
class Save:
    pause_seconds: float
    # From the start of the pause until the checkpoint is durable.
    seconds: float
    bytes: int


@dataclass(frozen=True)
class Round:
    machine: machine.Yardsticks
    # An attempt's first snapshot may meet memory that was never touched.
    first: Save
    later: Save
    # Straight from the tables, while training waits.
    at_stop: Save
    increment: Save
    restore_seconds: float


def workload_of(state_bytes: float) -> Workload:
    """An epoch names 1% of the rows, spread evenly."""
    rows = math.ceil(state_bytes / (TABLES * (DIM + 1) * FLOAT_BYTES))
    # Some rows are drawn twice.
    draws = -rows * math.log1p(-CHANGED_SHARE)
    return Workload(
        "checkpoint",
        rows=(rows,) * TABLES,
        dim=DIM,
        bag_sizes=(1,) * TABLES,
        zipf=0,
        bottom=(16,),
        top=(16, 1),
        batch_size=math.ceil(draws / STEPS_IN_EPOCH),
        steps=STEPS_IN_EPOCH,
    )


def changed_share(workload: Workload, job: Job, folder: Path) -> float:
    """Counted in the data, and not taken from Tessera."""
    text = inputs.synthesize(program(), workload, folder, "tsv")
    bags = read_tsv(text, job, inputs.SYNTH_SEPARATOR).bags.values()
    return sum(len(each.ids.unique()) for each in bags) / sum(workload.rows)


def latest_save(job: Json) -> Save:
    latest = job["checkpoints"]["latest"]
    if latest["streamed"]:
        raise RunError("memory has no room for a snapshot. Lower --gigabytes.")
    return Save(latest["pause_seconds"], latest["write_seconds"], int(latest["bytes"]))


def requested_save(cluster: Cluster, job_id: str) -> Save:
    cluster.tessera("checkpoint", job_id)
    return latest_save(cluster.status(job_id))


def run_round(spec: dict[str, Any], workers: int, state_bytes: int, folder: Path) -> Round:
    sides.log("the disk and a plain copy")
    yardsticks, out = machine.measure(folder, state_bytes), folder / "out"

    def job_to(steps: int, **checkpoint: Any) -> dict[str, Any]:
        settings = {"enabled": True, "keep": 1, "every_seconds": 0, "max_increments": 0}
        return changed(spec, train={"max_steps": steps}, checkpoint=settings | checkpoint)

    with Cluster() as cluster:
        cluster.add_launcher(workers)
        sides.log("two snapshots while training goes on")
        job_id = cluster.submit(job_to(ENDLESS), workers, out, wait=False)["id"]
        cluster.wait_for_step(job_id, STEPS_IN_EPOCH)
        first, later = (requested_save(cluster, job_id) for _ in range(2))
        sides.log("a stop")
        cluster.tessera("cancel", job_id)
        stopped = cluster.wait_for_end(job_id)

        sides.log("a cold restore, a full checkpoint, one epoch and an increment")
        machine.evict(out.glob("checkpoints/*/*"))
        steps = (int(stopped["step"]) // STEPS_IN_EPOCH + 2) * STEPS_IN_EPOCH
        each_epoch = job_to(steps, every_steps=STEPS_IN_EPOCH, max_increments=1)
        resumed = cluster.submit(each_epoch, workers, out)
    saves = (first, later, latest_save(stopped), latest_save(resumed))
    return Round(yardsticks, *saves, resumed["origin"]["restore_seconds"])


def figures_of(result: Round) -> dict[str, tuple[float, float | None]]:
    """Each row's seconds, and their ratio to the yardstick that its name gives."""
    size, speeds = result.later.bytes, result.machine
    write, read, load, copy = (
        size / speed
        for speed in (speeds.disk_write, speeds.disk_read, speeds.disk_load, speeds.plain_copy)
    )
    restore = result.restore_seconds
    saves = {"behind training": result.later.seconds, "at a stop": result.at_stop.seconds}
    pauses = {"first": result.first.pause_seconds, "later": result.later.pause_seconds}
    return {
        "Disk: write and fsync": (write, None),
        **{f"Save, {name}: share of that speed": (s, write / s) for name, s in saves.items()},
        "Disk: cold read into one block": (read, None),
        "Cold restore: share of that read": (restore, read / restore),
        "Disk: cold read into fresh memory": (load, None),
        "Cold restore: share of that load": (restore, load / restore),
        "Copy on all cores": (size / speeds.copy_on_all_cores, None),
        "Plain copy": (copy, None),
        **{f"Pause, {name}: times that copy": (s, s / copy) for name, s in pauses.items()},
    }


def table(rounds: list[Round]) -> str:
    size, figures = rounds[0].later.bytes, [figures_of(each) for each in rounds]
    lines = ["| | Seconds | GB/s | Ratio (range) |", "|---|---|---|---|"]
    for name in figures[0]:
        seconds = statistics.median(each[name][0] for each in figures)
        cell = ""
        if ratios := [ratio for each in figures if (ratio := each[name][1]) is not None]:
            cell = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        lines.append(f"| {name} | {seconds:.2f} | {size / seconds / 1e9:.2f} | {cell} |")
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--gigabytes", type=float, default=4, help="of weights and state (default: 4)")
    add("--workers", type=int, default=1, help="default: 1")
    add("--rounds", type=int, default=3, help="default: 3")
    add("--folder", type=Path, help="on the disk to measure (default: for temporary files)")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    arguments = parser.parse_args()
    if min(arguments.gigabytes, arguments.workers, arguments.rounds) <= 0:
        parser.error("--gigabytes, --workers and --rounds must be positive")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    # So that gigabytes of temporary files go away under SIGTERM too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    state_bytes = int(arguments.gigabytes * 1e9)
    workload = workload_of(state_bytes)
    job = workload.job("rowwise_adagrad")
    rounds = []
    with tempfile.TemporaryDirectory(prefix="tessera-bench-", dir=arguments.folder) as scratch:
        share = changed_share(workload, job, Path(scratch))
        data = inputs.synthesize(program(), workload, Path(scratch), "parquet")
        spec = sides.tessera_spec(job, data, weights=None)
        for _ in range(arguments.rounds):
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                rounds.append(run_round(spec, arguments.workers, state_bytes, Path(folder)))

    full, increment = rounds[0].later.bytes, max(each.increment.bytes for each in rounds)
    print(table(rounds))
    print(f"\nA full checkpoint has {full / 1e9:.2f} GB. After {share:.2%} of the rows changed,")
    print(f"an increment has {increment / 1e6:.1f} MB, which is {increment / full:.2%} of that.")
    if arguments.json:
        figures = {"changed_share": share, "rounds": [asdict(each) for each in rounds]}
        arguments.json.write_text(json.dumps(figures, indent=1) + "\n")
    return int(increment > MAX_INCREMENT_SHARE * full)


if __name__ == "__main__":
    sys.exit(main())
