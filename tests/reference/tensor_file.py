"""Reads and writes safetensors files on hosts that have only torch and numpy."""

import json
import math
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import torch

DTYPES = {"I64": torch.int64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
HEADER_SIZE = struct.Struct("<Q")
ELEMENTS_PER_READ = 1 << 22


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data


def save(
    path: Path,
    tensors: Mapping[str, torch.Tensor],
    full_shapes: Mapping[str, Sequence[int]] | None = None,
) -> None:
    """A tensor with a larger shape in `full_shapes` goes on with zeros, which take no disk."""
    header: dict[str, Any] = {}
    size = 0
    for name, tensor in tensors.items():
        shape = list((full_shapes or {}).get(name, tensor.shape))
        end = size + math.prod(shape) * tensor.element_size()
        dtype = DTYPE_NAMES[tensor.dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        start = file.write(HEADER_SIZE.pack(len(text)) + text)
        for name, tensor in tensors.items():
            file.seek(start + header[name]["data_offsets"][0])
            file.write(_bytes_of(tensor.contiguous()))
        file.truncate(start + size)


def _read_header(file: BinaryIO) -> dict[str, Any]:
    (size,) = HEADER_SIZE.unpack(file.read(HEADER_SIZE.size))
    header: dict[str, Any] = json.loads(file.read(size))
    header.pop("__metadata__", None)
    return header


def read_into(path: Path, name: str, destination: torch.Tensor, first_row: int = 0) -> None:
    """Fills a contiguous tensor on any device piece by piece, so that no second copy is made."""
    with path.open("rb") as file:
        entry = _read_header(file)[name]
        (rows, *row_shape), dtype = entry["shape"] or [1], DTYPES[entry["dtype"]]
        if row_shape != list(destination.shape[1:]) or first_row + len(destination) > rows:
            raise ValueError(f"{path}: {name} is {entry['shape']}, not {list(destination.shape)}")
        skipped = first_row * math.prod(row_shape) * dtype.itemsize
        file.seek(file.tell() + entry["data_offsets"][0] + skipped)
        for piece in torch.split(destination.detach().view(-1), ELEMENTS_PER_READ):
            staged = torch.empty(piece.shape, dtype=dtype)
            if file.readinto(_bytes_of(staged)) != staged.nbytes:
                raise ValueError(f"{path} ends inside {name}")
            piece.copy_(staged)


def load(path: Path, device: torch.device | str = "cpu") -> dict[str, torch.Tensor]:
    with path.open("rb") as file:
        header = _read_header(file)
    tensors = {}
    for name, entry in header.items():
        tensors[name] = torch.empty(entry["shape"], dtype=DTYPES[entry["dtype"]], device=device)
        read_into(path, name, tensors[name].view(entry["shape"] or [1]))
    return tensors
