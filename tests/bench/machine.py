"""What this machine's disk and memory can do, as yardsticks for checkpoints."""

import contextlib
import errno
import mmap
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

BLOCK_BYTES = 16 << 20
COPIES = 3
LOAD_THREADS = 4


@dataclass(frozen=True)
class Yardsticks:
    """Bytes a second. The disk's are the better of buffered and direct I/O."""

    disk_write: float
    disk_read: float
    # Into memory that holds the whole file, and that was never touched.
    disk_load: float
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


def _fresh_memory(size: int) -> mmap.mmap:
    """A mapping is aligned as direct I/O needs it, and that is fastest on huge pages."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def _write_and_read(path: Path, size: int, flags: int) -> tuple[float, ...]:
    blocks = -(-size // BLOCK_BYTES)
    block = _fresh_memory(BLOCK_BYTES)
    block.write(os.urandom(BLOCK_BYTES))
    target = memoryview(_fresh_memory(blocks * BLOCK_BYTES))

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

    def load() -> None:
        with (
            open(path, "rb", buffering=0, opener=open_raw) as file,
            ThreadPoolExecutor(LOAD_THREADS) as threads,
        ):

            def load_block(at: int) -> int:
                return os.preadv(file.fileno(), [target[at : at + BLOCK_BYTES]], at)

            list(threads.map(load_block, range(0, len(target), BLOCK_BYTES)))

    def cold_speed(action: Callable[[], None]) -> float:
        speed = len(target) / _seconds(action)
        evict([path])
        return speed

    try:
        return tuple(cold_speed(action) for action in (write, read, load))
    finally:
        path.unlink(missing_ok=True)


def _disk(folder: Path, size: int) -> tuple[float, ...]:
    speeds = [_write_and_read(folder / "buffered", size, 0)]
    try:
        speeds.append(_write_and_read(folder / "direct", size, os.O_DIRECT))
    except OSError as error:
        if error.errno != errno.EINVAL:  # How a file system says that it has no direct I/O.
            raise
    return tuple(map(max, zip(*speeds, strict=True)))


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
