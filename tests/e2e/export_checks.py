"""What the tests of export, predict and inspect share."""

import csv
import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from tests.e2e.cluster import DEVICE, Argument, Json, Process, program, tessera

PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def files_of(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def manifest_of(folder: Path) -> Json:
    return dict(json.loads((folder / "model.json").read_text()))


def edited_copy(folder: Path, copy: Path, edit: Callable[[Json], object]) -> Path:
    """Edits model.json as a user may, who then removes its checksum."""
    manifest = manifest_of(shutil.copytree(folder, copy))
    edit(manifest)
    del manifest["checksum"]
    (copy / "model.json").write_text(json.dumps(manifest))
    return copy


def flip_a_bit(path: Path, place: int = -5) -> None:
    contents = bytearray(path.read_bytes())
    contents[place] ^= 1
    path.write_bytes(contents)


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def predict(model: Path, *inputs: Argument, to: Path) -> torch.Tensor:
    """Returns the scores, in float64."""
    tessera("predict", model, *inputs, "--to", to, f"--device={DEVICE}")
    return torch.tensor([float(row["score"]) for row in read_csv(to)], dtype=torch.float64)


def peak_bytes(*args: Argument) -> int:
    """The most memory that `tessera ARGS` had resident."""
    with Process([sys.executable, "-c", PEAK_OF_CHILD, program(), *args]) as process:
        assert process.wait() == 0, process.stderr
        return int(process.stdout)


def peak_bytes_so_far(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    (line,) = (each for each in lines if each.startswith("VmHWM:"))
    return int(line.split()[1]) * 1024
