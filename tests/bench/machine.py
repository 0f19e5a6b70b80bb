"""What this machine's disk and memory can do, as yardsticks for checkpoints."""

import errno
import mmap
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

BLOCK_BYTES = 16 << 20
COPIES = 3


@dataclass(frozen=True)
class Yardsticks:
    """Bytes a second. The disk's are the better of buffered and direct I/O."""

    disk_write: float
    disk_read: float
    plain_copy: float
    copy_on_all_cores: float


def evict(files: Iterable[Path]) -> None:
    """Drops files from the page cache. A hypervisor's own cache is out of reach."""
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _write_and_read(path: Path, size: int, flags: int) -> tuple[float, float]:
    blocks = -(-size // BLOCK_BYTES)
    # A mapping is aligned as direct I/O needs it.
    block = mmap.mmap(-1, BLOCK_BYTES)
    block.write(os.urandom(BLOCK_BYTES))

    def open_raw(name: str, mode: int) -> int:
        return os.open(name, mode | flags, 0o600)

    def write() -> None:
        with open(path, "wb", buffering=0, opener=open_raw) as file:
            for _ in range(blocks):
                if file.write(block) != BLOCK_BYTES:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
            os.fsync(file.fileno())

    def read() -> None:
        with open(path, "rb", buffering=0, opener=open_raw) as file:
            while file.readinto(block):
                pass

    try:
        writing = _seconds(write)
        evict([path])
        return blocks * BLOCK_BYTES / writing, blocks * BLOCK_BYTES / _seconds(read)
    finally:
        path.unlink(missing_ok=True)


def _disk(folder: Path, size: int) -> tuple[float, float]:
    speeds = [_write_and_read(folder / "buffered", size, 0)]
    try:
        speeds.append(_write_and_read(folder / "direct", size, os.O_DIRECT))
    except OSError as error:
        if error.errno != errno.EINVAL:  # How a file system says that it has no direct I/O.
            raise
    return max(write for write, _ in speeds), max(read for _, read in speeds)


def _copies(size: int) -> tuple[float, float]:
    source, target = np.ones(size // 4, np.float32), np.ones(size // 4, np.float32)

    def speed(copy: Callable[[], object]) -> float:
        return size / min(_seconds(copy) for _ in range(COPIES))

    return (
        speed(lambda: np.copyto(target, source)),
        speed(lambda: torch.from_numpy(target).copy_(torch.from_numpy(source))),
    )


def measure(folder: Path, size: int) -> Yardsticks:
    return Yardsticks(*_disk(folder, size), *_copies(size))
