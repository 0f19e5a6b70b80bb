"""The contestants, and one timed run of each. Every run is a fresh set of processes."""

import csv
import json
import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.bench.inputs import Inputs
from tests.bench.peer import PeerResult, PeerTask, warm_up_steps
from tests.bench.processes import Command, Peaks, run_together
from tests.reference.job import Job

SOURCE_ROOT = Path(__file__).resolve().parents[2]
MAX_PEER_RANKS = 8
# Huge pages for tensors, and no returning of freed memory only to fault it in again next step.
TORCHREC_ALLOCATOR = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
}


@dataclass(frozen=True)
class Setup:
    tessera: Path
    peer_python: Path
    device: str
    workers: int
    scratch: Path
    timeout: float


@dataclass(frozen=True)
class Run:
    step_seconds: float
    final_loss: float
    # Resident host memory, for each process that trains.
    peak_bytes: list[int]


@dataclass(frozen=True)
class PeerConfiguration:
    side: str
    ranks: int = 1
    pipelined: bool = False

    def __str__(self) -> str:
        return f"{self.ranks} rank{'s' * (self.ranks > 1)}{', pipelined' * self.pipelined}"


def cores() -> int:
    return len(os.sched_getaffinity(0))


def torchrec_configurations(setup: Setup) -> list[PeerConfiguration]:
    """FBGEMM updates most CPU tables on one thread, so a rank for each core can be the faster."""
    if setup.device == "cuda":
        choices = [(setup.workers, False), (setup.workers, True)]
    else:
        ranks = min(cores(), MAX_PEER_RANKS)
        choices = [(1, False), (ranks, False), (ranks, True)]
    return [PeerConfiguration("torchrec", *choice) for choice in dict.fromkeys(choices)]


def peer_versions(python: Path) -> dict[str, str]:
    """The versions of the peers' packages, as far as they are installed."""
    script = (
        "import importlib.metadata as m, json;"
        "print(json.dumps({d.name.lower(): d.version for d in m.distributions()}))"
    )
    installed = json.loads(subprocess.check_output([python, "-c", script]))
    return {
        name: version
        for name, version in sorted(installed.items())
        if name in ("torch", "torchrec") or name.startswith("fbgemm")
    }


def tessera_spec(job: Job, data: Path, weights: Path | None) -> dict[str, Any]:
    """It saves nothing, as the peers do not either."""
    saving = {section: {"enabled": False} for section in ("export", "checkpoint")}
    return job.spec(data, weights, lists_as_text=False) | saving


def train(setup: Setup, spec: dict[str, Any], folder: Path) -> Peaks:
    """Runs `tessera train` into `folder/out`."""
    (folder / "spec.json").write_text(json.dumps(spec))
    options = [f"--workers={setup.workers}", f"--device={setup.device}", f"--out={folder}/out"]
    command = Command([setup.tessera, "train", folder / "spec.json", *options])
    return run_together([command], folder / "log", setup.timeout)


def run_tessera(setup: Setup, spec: dict[str, Any]) -> Run:
    with tempfile.TemporaryDirectory(dir=setup.scratch) as name:
        folder = Path(name)
        peaks = train(setup, spec, folder)
        with (folder / "out" / "steps.csv").open() as file:
            steps = list(csv.DictReader(file))
    warm_up = warm_up_steps(len(steps))
    seconds = float(steps[-1]["seconds"]) - float(steps[warm_up - 1]["seconds"])
    step_seconds = seconds / (len(steps) - warm_up)
    return Run(step_seconds, float(steps[-1]["loss"]), peaks.named("tessera-worker"))


def run_peer(setup: Setup, job: Job, inputs: Inputs, configuration: PeerConfiguration) -> Run:
    environment = os.environ | {
        "PYTHONPATH": str(SOURCE_ROOT),
        "OMP_NUM_THREADS": str(max(1, cores() // configuration.ranks)),
        "GLOO_SOCKET_IFNAME": "lo",
        # Without cached bytecode, each of the many imports of TorchRec takes 20 seconds.
        "PYTHONDONTWRITEBYTECODE": "",
    }
    if configuration.side == "torchrec":
        environment |= TORCHREC_ALLOCATOR
    with tempfile.TemporaryDirectory(dir=setup.scratch) as name:
        folder = Path(name)
        commands = []
        for rank in range(configuration.ranks):
            task = PeerTask(
                job=job,
                samples=inputs.samples,
                weights=inputs.weights,
                device_type=setup.device,
                rank=rank,
                ranks=configuration.ranks,
                pipelined=configuration.pipelined,
                folder=folder,
            )
            (folder / f"task-{rank}").write_bytes(pickle.dumps(task))
            module = f"tests.bench.{configuration.side}_peer"
            arguments = [str(setup.peer_python), "-m", module, f"{name}/task-{rank}"]
            commands.append(Command(arguments, environment))
        run_together(commands, folder / "log", setup.timeout)
        results = [PeerResult.read(folder, rank) for rank in range(configuration.ranks)]
    return Run(
        step_seconds=max(result.step_seconds for result in results),
        final_loss=sum(result.loss_share for result in results),
        peak_bytes=[result.peak_bytes for result in results],
    )


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
