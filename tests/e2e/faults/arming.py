"""Arms faults for faulty-worker and libfaulty_disk.so, and tells whether they have fired."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.cluster import program, wait_until


@dataclass(frozen=True)
class Firing:
    pid: int
    time: float
    path: str


@dataclass(frozen=True)
class Fault:
    stem: Path

    def firings(self) -> list[Firing]:
        fired = self.stem.with_suffix(".fired")
        lines = fired.read_text().split("\n")[:-1] if fired.exists() else []
        records = (line.split(" ", 2) for line in lines)
        return [Firing(int(pid), float(time), path) for pid, time, path in records]

    def wait(self, count: int = 1) -> Firing:
        """Returns the first firing, once there have been `count`."""
        wait_until(lambda: len(self.firings()) >= count, f"the fault {self.stem.name} to fire")
        return self.firings()[0]

    def disarm(self) -> None:
        """Also releases whatever it holds."""
        for suffix in (".armed", ".spent"):
            self.stem.with_suffix(suffix).unlink(missing_ok=True)


class Faults:
    """The faults of all processes that were started with `env`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._numbers = itertools.count()

    @property
    def env(self) -> dict[str, str]:
        return {
            "TESSERA_TEST_FAULTS": str(self._folder),
            "TESSERA_WORKER": str(program("faulty-worker")),
            "LD_PRELOAD": str(program("libfaulty_disk.so")),
        }

    def arm(
        self,
        action: str,
        point: str,
        path: str | Path = "*",
        *,
        rank: int = -1,
        visit: int = 1,
        generation: int = 1,
        seconds: float = 0,
        once: bool = True,
    ) -> Fault:
        """Makes a thread suffer `action` at `point`: a stage of a job, or a file operation.

        Actions: kill, stop and term signal the process; wedge never returns; sleep lasts `seconds`;
        hold lasts until the fault is disarmed, and beats meanwhile. For a stage, starve lets the
        process map no further memory during the attempt. For a file, enospc and eio fail the call.

        `path` is a pattern for the file, or for the job's folder. A stage's fault strikes `rank`,
        or any, from its `visit` of the stage on, in attempts from `generation` on.
        """
        stem = self._folder / f"{next(self._numbers)}-{action}-at-{point.replace(' ', '-')}"
        fields = {
            "action": action,
            "point": point,
            "path": path,
            "rank": rank,
            "visit": visit,
            "generation": generation,
            "seconds": seconds,
            "once": once,
        }
        stem.write_text("".join(f"{name}={value}\n" for name, value in fields.items()))
        stem.rename(stem.with_suffix(".armed"))
        return Fault(stem)

    def disarm_all(self) -> None:
        """Also forgets their firings."""
        for file in self._folder.iterdir():
            file.unlink(missing_ok=True)
