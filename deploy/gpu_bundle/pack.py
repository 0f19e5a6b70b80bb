"""Packs built programs into the GPU bundle. `./dev gpu-bundle` builds them and calls this."""

import argparse
import json
import os
import runpy
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from deploy.gpu_bundle import libraries
from deploy.gpu_bundle.libraries import BundleError, output_of

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TOP_FOLDER = "tessera-gpu"
MIB = 1 << 20
MAX_BYTES = 55 * MIB
XZ = ["xz", "--threads=1", "--x86", "--lzma2=preset=6,dict=64MiB"]
# All that `check` imports.
PYTHON_SOURCES = (
    "deploy/gpu_bundle/check*.py",
    "python/tessera/*.py",
    "tests/bench/*.py",
    "tests/e2e/cluster.py",
    "tests/reference/*.py",
)


def copy_python(target: Path) -> None:
    for pattern in PYTHON_SOURCES:
        for source in ROOT.glob(pattern):
            copy = target / source.relative_to(ROOT).as_posix().removeprefix("python/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copy)
    # A namespace package would lose against any installed package that is named `tests`.
    for folder in list(target.glob("*/**/")):
        (folder / "__init__.py").touch()


def stage(bundle: Path, programs: list[Path], environment: Path, wheel_python: Path) -> str:
    """Fills the folder, and returns what it asks of a host."""
    shutil.copytree(HERE / "files", bundle, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "LICENSE", bundle)
    shutil.copy(ROOT / "docs" / "gpu.md", bundle / "README.md")
    copy_python(bundle / "python")

    search_path = output_of(wheel_python, bundle / "libexec" / "find_torch.py").strip()
    wheel_folders = [Path(folder) for folder in search_path.split(":")]
    from_wheel = {file.name for folder in wheel_folders for file in folder.iterdir()}
    needed = libraries.needed_by(programs, environment / "lib", from_wheel)
    # Only `tessera` can start without the wheel.
    targets = {
        program: bundle / ("bin" if program.name == "tessera" else "libexec") / program.name
        for program in programs
    }
    targets |= {library: bundle / "lib" / library.name for library in needed}
    for source, target in targets.items():
        libraries.install(source, target)
    libraries.copy_licences(needed, environment, bundle / "licences")
    for program in programs:
        uses_wheel = targets[program].parent.name == "libexec"
        require_complete(targets[program], search_path if uses_wheel else "", environment)

    torch = runpy.run_path(str(wheel_folders[0].parent / "version.py"))
    manifest = {
        "tessera": (ROOT / "VERSION").read_text().strip(),
        "torch": torch["__version__"].partition("+")[0],
        "cuda": torch["cuda"],
        "glibc": libraries.glibc_floor(targets.values()),
    }
    (bundle / "bundle.json").write_text(json.dumps(manifest, indent=1) + "\n")
    return "torch {torch} for CUDA {cuda}, and glibc {glibc} or newer".format(**manifest)


def require_complete(program: Path, search_path: str, environment: Path) -> None:
    """Every library and symbol must resolve without the environment that built the program."""
    variables = {"PATH": os.defpath, "LD_LIBRARY_PATH": search_path}
    report = subprocess.check_output(
        ["ldd", "-r", program], env=variables, stderr=subprocess.STDOUT, text=True
    )
    signs = ("not found", "undefined symbol", str(environment))
    if faults := [line for line in report.splitlines() if any(sign in line for sign in signs)]:
        raise BundleError("\n".join([f"{program.name} would not start:", *faults]))


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


def compress(bundle: Path) -> Path:
    archive = bundle.with_suffix(".tar")
    with tarfile.open(archive, "w") as tar:
        tar.add(bundle, TOP_FOLDER, filter=without_owner)
    output_of(*XZ, archive)
    return bundle.with_suffix(".tar.xz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--environment", type=Path, required=True, help="holds the libraries")
    parser.add_argument("--wheel-python", type=Path, required=True, help="has the PyTorch wheel")
    parser.add_argument("programs", type=Path, nargs="+")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tessera-bundle-") as scratch:
        bundle = Path(scratch) / TOP_FOLDER
        needs = stage(bundle, arguments.programs, arguments.environment, arguments.wheel_python)
        archive = compress(bundle)
        size = archive.stat().st_size
        if size > MAX_BYTES:
            raise BundleError(
                f"the archive takes {size / MIB:.1f} MiB, over its {MAX_BYTES // MIB}"
            )
        shutil.move(archive, arguments.out)
    print(f"{arguments.out}: {size / MIB:.1f} MiB. It needs {needs}.")


if __name__ == "__main__":
    try:
        main()
    except (BundleError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"gpu-bundle: {error}")
