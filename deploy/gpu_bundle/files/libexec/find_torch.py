"""Prints the library path of this interpreter's PyTorch wheel, without importing it.

Given a bundle.json, it first makes sure that the wheel is the one that the bundle was built for.
With another, the loader could fail on a missing symbol before the worker's own check gets to run.
"""

import json
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path


def package_folders(name: str) -> list[Path]:
    spec = find_spec(name)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or []]


def release(torch: str, cuda: "str | None") -> tuple[list[str], str]:
    """The parts of the versions that decide whether libraries fit."""
    return torch.split(".")[:2], (cuda or "").partition(".")[0]


def require_version(torch: list[Path], bundle: dict[str, str]) -> None:
    if torch and (torch[0] / "version.py").is_file():
        version = runpy.run_path(str(torch[0] / "version.py"))
        name, cuda = version["__version__"], version.get("cuda")
        if release(name, cuda) == release(bundle["torch"], bundle["cuda"]):
            return
        found = f"torch {name} " + (f"for CUDA {cuda}" if cuda else "without CUDA")
    else:
        found = "no torch"
    sys.exit(
        f"tessera: this bundle needs torch {bundle['torch']} for CUDA {bundle['cuda']}, but "
        f"{sys.executable} has {found}. Install that version, or set PYTHON to an interpreter "
        "that has it."
    )


def main() -> None:
    torch = package_folders("torch")
    if len(sys.argv) > 1:
        require_version(torch, json.loads(Path(sys.argv[1]).read_text()))
    nvidia = [lib for folder in package_folders("nvidia") for lib in sorted(folder.glob("*/lib"))]
    print(":".join(map(str, [torch[0] / "lib", *nvidia])))


if __name__ == "__main__":
    main()
