"""Seconds from a worker's death until the demo job trains again, with the default deadlines.

Each round kills one rank of a job in a pool of one launcher, and follows `tessera watch`. The exit
code is 1 only if the job does not recover; speed never decides it.
"""

import argparse
import json
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from tests.e2e.cluster import TIMEOUT, Cluster, Json, Process, tessera

POLL_SECONDS = 0.01
TARGET_SECONDS = 10


@dataclass(frozen=True)
class Recovery:
    """Times count from the kill."""

    rank: int
    noticed: float
    restarted: float
    training: float


class Changes:
    """The states of a job, in the order in which a watch printed them."""

    def __init__(self, watch: Process) -> None:
        self._watch = watch
        self._seen = 0

    def await_state(self, condition: Callable[[Json], bool]) -> Json:
        """The next state that meets the condition, which may be the one that met the last."""
        deadline = time.monotonic() + TIMEOUT
        while self._watch.running() and time.monotonic() < deadline:
            for line in self._watch.stdout.split("\n")[self._seen : -1]:
                job: Json = json.loads(line)
                if condition(job):
                    return job
                self._seen += 1
            time.sleep(POLL_SECONDS)
        raise RuntimeError(f"the job did not recover:\n{self._watch.stderr}")


def has_trained(job: Json, generation: int) -> bool:
    """Whether this attempt, or a later one, has done a step of its own."""
    is_training = job["generation"] >= generation and job["phase"] == "TRAINING"
    resumed_step = job.get("origin", {}).get("resumed_step", 0)
    return bool(job["state"] == "RUNNING" and is_training and job["step"] > resumed_step)


def recover(cluster: Cluster, changes: Changes, generation: int, rank: int) -> Recovery:
    job = changes.await_state(lambda job: has_trained(job, generation))
    cluster.checkpoint(job["id"])
    killed = time.monotonic()
    os.kill(job["workers"][rank]["pid"], signal.SIGKILL)
    conditions: list[Callable[[Json], bool]] = [
        lambda job: any(each["generation"] == generation for each in job["interruptions"]),
        lambda job: job["generation"] > generation,
        lambda job: has_trained(job, generation + 1),
    ]
    times = []
    for condition in conditions:
        changes.await_state(condition)
        times.append(time.monotonic() - killed)
    return Recovery(rank, *times)


def measure(folder: Path, workers: int, rounds: int, synth_flags: list[str]) -> list[Recovery]:
    tessera("synth", "--out", folder, *synth_flags)
    with Cluster() as cluster:
        cluster.add_launcher(workers)
        endless = ["train.epochs=1000000"]
        job = cluster.submit(folder / "job.yaml", workers, overrides=endless, wait=False)
        recoveries = []
        with cluster.start("watch", job["id"], "--json") as watch:
            changes = Changes(watch)
            for turn in range(rounds):
                recoveries.append(recover(cluster, changes, turn + 1, turn % workers))
        cluster.cancel(job["id"])
    return recoveries


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.bench.recovery", description=__doc__)
    parser.add_argument("--workers", type=int, default=2, help="default: 2")
    parser.add_argument("--rounds", type=int, default=4, help="kills, of one rank after another")
    parser.add_argument("--samples", type=int, help="fewer rows than the demo's, for a quick look")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    arguments = parser.parse_args()
    if arguments.workers < 1 or arguments.rounds < 1:
        parser.error("--workers and --rounds must be at least 1")

    flags = [f"--samples={arguments.samples}"] if arguments.samples else []
    with tempfile.TemporaryDirectory(prefix="tessera-bench-") as folder:
        recoveries = measure(Path(folder), arguments.workers, arguments.rounds, flags)
    print("rank  noticed  restarted  training")
    for each in recoveries:
        print(f"{each.rank:4}  {each.noticed:6.2f}s  {each.restarted:8.2f}s  {each.training:7.2f}s")
    times = [each.training for each in recoveries]
    print(
        f"\ntraining again after {statistics.median(times):.2f} s (median) and {max(times):.2f} s "
        f"(worst); the target is {TARGET_SECONDS} s. {len(os.sched_getaffinity(0))} cores."
    )
    if arguments.json:
        arguments.json.write_text(
            json.dumps([asdict(each) for each in recoveries], indent=1) + "\n"
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
