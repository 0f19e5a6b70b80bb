"""Gathers the shared libraries that programs need, and makes both work from any folder."""

import json
import re
import shutil
import subprocess
from collections.abc import Collection, Iterable
from pathlib import Path

BINUTILS = "x86_64-conda-linux-gnu-"
# glibc and the driver.
HOST_LIBRARY = re.compile(r"(lib(c|m|mvec|dl|rt|pthread|resolv|util|cuda)|ld-linux-x86-64)\.so\.\d")


class BundleError(Exception):
    """The bundle would not work, or would break its limits."""


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def needed_by(programs: Iterable[Path], folder: Path, provided: Collection[str]) -> list[Path]:
    """The libraries in `folder` that the programs load, apart from those in `provided`."""
    libraries: list[Path] = []
    pending = list(programs)
    while pending:
        user = pending.pop()
        for name in output_of("patchelf", "--print-needed", user).split():
            library = folder / name
            if name in provided or HOST_LIBRARY.fullmatch(name) or library in libraries:
                continue
            if not library.exists():
                raise BundleError(f"{user} needs {name}, which is not in {folder} or the wheel")
            libraries.append(library)
            pending.append(library)
    return libraries


def install(source: Path, target: Path) -> None:
    """Leaves a stripped copy that looks for libraries in the `lib` folder beside its own."""
    target.parent.mkdir(parents=True, exist_ok=True)
    output_of(f"{BINUTILS}strip", "--strip-unneeded", "-o", target, source)
    target.chmod(0o755)
    # An RPATH, unlike a RUNPATH, comes before the user's LD_LIBRARY_PATH.
    output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", target)


def glibc_floor(files: Iterable[Path]) -> str:
    versions = output_of(f"{BINUTILS}readelf", "--version-info", *files)
    return f"2.{max(map(int, re.findall(r'Name: GLIBC_2[.]([0-9]+)', versions)))}"


def copy_licences(libraries: Iterable[Path], environment: Path, target: Path) -> None:
    """Lists the conda packages that the libraries came from, and copies their licence texts."""
    shipped = {f"lib/{library.resolve().name}" for library in libraries}
    target.mkdir()
    lines = []
    for record in sorted((environment / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if shipped.isdisjoint(package["files"]):
            continue
        lines.append(f"{package['name']} {package['version']}: {package.get('license')}\n")
        texts = Path(package.get("extracted_package_dir", record)) / "info" / "licenses"
        if texts.is_dir():
            shutil.copytree(texts, target / package["name"])
    (target / "PACKAGES").write_text("".join(lines))
