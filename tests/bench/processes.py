"""Runs processes to their end, and watches their memory and their descendants' through /proc."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

POLL_SECONDS = 0.25
GRACE_SECONDS = 20
LOG_TAIL = 2000
STATUS_FIELD = re.compile(r"^(Name|PPid|VmHWM|VmRSS):(.*)$", re.MULTILINE)


class RunError(Exception):
    """A side did not finish."""


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    environment: dict[str, str] | None = None


@dataclass
class Peaks:
    """The highest resident memory, in bytes, of each process seen so far."""

    by_pid: dict[int, int] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)

    def sample(self, roots: list[int]) -> None:
        for pid, status in family(roots).items():
            # Some sandboxes keep no high-water mark, and a zombie has no memory at all.
            if kibibytes := status.get("VmHWM", status.get("VmRSS")):
                peak = int(kibibytes.split()[0]) * 1024
                self.by_pid[pid] = max(peak, self.by_pid.get(pid, 0))
                self.names[pid] = status["Name"].strip()

    def named(self, name: str) -> list[int]:
        return [peak for pid, peak in self.by_pid.items() if self.names[pid] == name]


def family(roots: list[int]) -> dict[int, dict[str, str]]:
    """These processes and their descendants, each with some fields of its status file."""
    statuses = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{pid}/status").read_text(errors="replace")
            statuses[pid] = dict(STATUS_FIELD.findall(text))
    members = list(roots)
    for pid in members:
        members += [child for child, each in statuses.items() if int(each["PPid"]) == pid]
    return {pid: statuses[pid] for pid in members if pid in statuses}


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def run_together(commands: Sequence[Command], log: Path, timeout: float) -> Peaks:
    """Raises RunError, with the end of the log, as soon as one fails or time runs out."""
    peaks = Peaks()
    deadline = time.monotonic() + timeout
    with log.open("w") as output, contextlib.ExitStack() as cleanup:
        processes = []
        for command in commands:
            process = subprocess.Popen(
                command.arguments, env=command.environment, stdout=output, stderr=output
            )
            cleanup.callback(_stop, process)
            processes.append(process)
        while (codes := {process.poll() for process in processes}) != {0}:
            if failures := codes - {None, 0}:
                raise RunError(f"exit code {failures.pop()}:\n{log.read_text()[-LOG_TAIL:]}")
            if time.monotonic() > deadline:
                raise RunError(f"not done after {timeout:.0f} s:\n{log.read_text()[-LOG_TAIL:]}")
            peaks.sample([process.pid for process in processes])
            time.sleep(POLL_SECONDS)
    return peaks
