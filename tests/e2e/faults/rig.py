"""A tiny job, a pool in which it can be disturbed, and the checks that all fault tests share."""

import contextlib
import csv
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from tests.e2e.cluster import DEVICE, Argument, Cluster, Json, Process, is_alive, tessera
from tests.e2e.faults.arming import Fault, Faults

STEPS, BATCH_SIZE, CHECKPOINT_INTERVAL = 60, 100, 10
# What a heavily loaded machine may add to a deadline. It is less than the default silence timeout.
SLACK_SECONDS = 10
# Results are bitwise equal only for the same number of threads.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
# Their syncs fall between the checkpoints, which therefore hold replicas that differ.
REPLICAS = ("parallel.replicas=2", "parallel.sync_interval_batches=7")
# Only what a test asks for may time out, and a lost worker is replaced at once.
PATIENT_SERVE_FLAGS = {"--silence-timeout": 120, "--disconnect-timeout": 60, "--rejoin-timeout": 60}
EAGER_LAUNCH_FLAGS = ("--restart-backoff=0",)


def steps_of(out: Path) -> list[tuple[int, int, float]]:
    """Each step, the samples so far, and its loss."""
    with (out / "steps.csv").open() as file:
        rows = csv.DictReader(file)
        return [(int(row["step"]), int(row["samples"]), float(row["loss"])) for row in rows]


def weights_of(out: Path) -> bytes:
    return (out / "export" / "model.safetensors").read_bytes()


def time_of(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


class TinyJob:
    """60 steps of 100 rows, with a checkpoint after every tenth."""

    def __init__(self, folder: Path) -> None:
        sizes = [f"--samples={STEPS * BATCH_SIZE}", f"--batch-size={BATCH_SIZE}"]
        tessera("synth", "--out", folder, *sizes, "--eval-samples=200", "--table-rows=20000,300,20")
        self.file = folder / "job.yaml"
        with self.file.open("a") as file:
            file.write(f"checkpoint: {{every_steps: {CHECKPOINT_INTERVAL}}}\n")
            file.write("restart: {backoff_seconds: 0.05}\n")
        self._undisturbed: dict[tuple[str, ...], Path] = {}

    def train_command(self, out: Path, *overrides: str) -> list[Argument]:
        flags = [f"--set={override}" for override in overrides]
        return ["train", self.file, "--workers=2", f"--device={DEVICE}", "--out", out, *flags]

    def undisturbed(self, *overrides: str) -> Path:
        """The folder of a run of the real programs, in which nothing happened."""
        if overrides not in self._undisturbed:
            out = self.file.parent / f"undisturbed-{len(self._undisturbed)}"
            tessera(*self.train_command(out, *overrides), env=ONE_THREAD)
            self._undisturbed[overrides] = out
        return self._undisturbed[overrides]

    def assert_nothing_was_lost(self, out: Path, *overrides: str) -> None:
        """The job in `out` trained every row once, to the weights of an undisturbed run."""
        reference = self.undisturbed(*overrides)
        job, expected = (json.loads((each / "job.json").read_text()) for each in (out, reference))
        assert job["state"] == "SUCCEEDED", job["error"]
        assert job["samples"] == job["total_steps"] * BATCH_SIZE == expected["samples"]
        assert steps_of(out) == steps_of(reference)
        is_bitwise_equal = weights_of(out) == weights_of(reference)
        assert is_bitwise_equal, f"the weights in {out} differ from those in {reference}"
        assert job["eval"] == expected["eval"]


@dataclass(frozen=True)
class Rig:
    tiny: TinyJob
    cluster: Cluster
    faults: Faults

    def add_host(self, workers: int, *flags: Argument, **options) -> Process:
        env = self.faults.env | ONE_THREAD | options.pop("env", {})
        return self.cluster.add_launcher(workers, *EAGER_LAUNCH_FLAGS, *flags, env=env, **options)

    def submit(self, out: Path, *overrides: str, workers: int | str = 2) -> str:
        job = self.cluster.submit(self.tiny.file, workers, out, overrides=overrides, wait=False)
        return job["id"]

    def hold(self, out: Path, step: int = 25, **options) -> Fault:
        """Keeps the job, alive and well, at about this step until the fault is disarmed."""
        return self.faults.arm("hold", "dense", out, visit=step, **({"rank": 0} | options))

    def finish(self, job_id: str, *overrides: str) -> Json:
        """Waits for the job to end, as if nothing had happened to it."""
        job = self.cluster.wait_for_end(job_id)
        self.tiny.assert_nothing_was_lost(Path(job["out_dir"]), *overrides)
        return job

    def assert_only_the_pool_is_left(self, workers: int) -> None:
        pool = {worker["pid"] for worker in self.cluster.wait_for_workers(workers)}
        processes = {pid for launcher in self.cluster.launchers for pid in launcher.family()}
        launchers = {launcher.pid for launcher in self.cluster.launchers}
        assert processes - launchers <= pool
        assert all(map(is_alive, pool))


@contextlib.contextmanager
def faulty_pool(
    tiny: TinyJob, hosts: Sequence[int], deadlines: dict[str, float] | None = None, **options
) -> Iterator[Rig]:
    """A launcher for each entry of `hosts`. Leaving it checks that all processes end."""
    flags = [f"{name}={value}" for name, value in (PATIENT_SERVE_FLAGS | (deadlines or {})).items()]
    flags += options.pop("flags", [])
    with tempfile.TemporaryDirectory(prefix="tessera-faults-") as folder:
        faults = Faults(Path(folder))
        with Cluster(*flags, serve_env=faults.env, **options) as cluster:
            rig = Rig(tiny, cluster, faults)
            for workers in hosts:
                rig.add_host(workers, wait=False)
            if hosts:
                cluster.wait_for_workers(sum(hosts))
            try:
                yield rig
            finally:
                faults.disarm_all()


@contextlib.contextmanager
def control_proxy(cluster: Cluster, *flags: Argument) -> Iterator[tuple[Process, dict[str, str]]]:
    """Also gives the variable that makes callers go through it."""
    script = Path(__file__).with_name("control_proxy.py")
    with Process([sys.executable, script, cluster.address, *flags]) as proxy:
        proxy.wait_until(lambda: "\n" in proxy.stdout, "its address")
        yield proxy, {"TESSERA_COORDINATOR": proxy.stdout.splitlines()[0]}


def assert_names(
    interruption: Json, kind: str, pid: int, since: float, deadline: float = 0
) -> None:
    """The coordinator blamed this worker, within `deadline` seconds of the time `since`."""
    assert (interruption["kind"], interruption["worker"]["pid"]) == (kind, pid), interruption
    assert f"rank {interruption['worker']['rank']} " in interruption["cause"]
    assert f"pid {pid}" in interruption["cause"]
    assert time_of(interruption["time"]) - since < deadline + SLACK_SECONDS
