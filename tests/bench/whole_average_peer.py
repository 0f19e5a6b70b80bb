"""One replica that averages all its weights and optimizer state, as TorchRec's sync does.

They lie in one flat buffer and are reduced in place, which spares TorchRec's coalescing copies.
Arguments: a folder that the ranks share, this rank, the number of ranks and the number of floats.
"""

import json
import sys
import time
from pathlib import Path

import torch
from torch import distributed

FLOATS_IN_A_MIB = 1 << 18
# In pieces, one is divided while the next ones travel.
PIECE_FLOATS = {
    "in one piece": sys.maxsize,
    "in pieces of 64 MiB": 64 * FLOATS_IN_A_MIB,
    "in pieces of 4 MiB": 4 * FLOATS_IN_A_MIB,
}
ROUNDS = 3


def timed_average(values: torch.Tensor, piece_floats: int) -> float:
    distributed.barrier()
    start = time.perf_counter()
    pieces = torch.split(values, min(piece_floats, len(values)))
    reductions = [distributed.all_reduce(piece, async_op=True) for piece in pieces]
    for piece, reduction in zip(pieces, reductions, strict=True):
        reduction.wait()
        piece /= distributed.get_world_size()
    distributed.barrier()
    return time.perf_counter() - start


def main(folder: Path, rank: int, ranks: int, floats: int) -> None:
    store = (folder / "store").as_uri()
    distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
    values = torch.full((floats,), float(rank))
    timings: dict[str, list[float]] = {way: [] for way in PIECE_FLOATS}
    for _ in range(ROUNDS):
        for way, piece_floats in PIECE_FLOATS.items():
            timings[way].append(timed_average(values, piece_floats))
    if not values.min() == values.max() == (ranks - 1) / 2:
        sys.exit("The result is not the average.")
    if rank == 0:
        (folder / "seconds.json").write_text(json.dumps(timings))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
