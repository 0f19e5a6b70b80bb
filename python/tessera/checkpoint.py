"""Reads Tessera's checkpoints into PyTorch, whatever workers and plan wrote them.

    checkpoint = Checkpoint("runs/a")
    model.load_state_dict(checkpoint.state_dict())
    checkpoint.load_optimizer(optimizer, model.named_parameters())

It needs torch and safetensors, and verifies checksums if xxhash is installed. docs/formats.md
describes the files.
"""

from __future__ import annotations

import contextlib
import fcntl
import importlib
import itertools
import json
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

FORMAT_VERSION = 1

_MANIFEST = "manifest.json"
_DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_INTEGERS = "I64"
_OPTIMIZER, _PIPELINE, _KEYED = "optimizer.state.", "pipeline.state.", "keyed.state."
_MATRIX_FIELDS = ("rows", "columns", "one_value_per_row")
_OPTIMIZER_STATES = ("step", "sum", "exp_avg", "exp_avg_sq")

Json = dict[str, Any]


class CheckpointError(Exception):
    """A checkpoint is absent, damaged or of a newer format."""


@dataclass(frozen=True)
class Piece:
    """Some rows of a rectangle of one tensor."""

    rows: Tensor
    columns: range
    # One row for each of `rows`. A single column stands for all of `columns`.
    values: Tensor
    # None if all replicas have these values.
    replica: int | None


def _hash_function() -> Callable[[bytes], int] | None:
    try:
        xxh3: Callable[[bytes], int] = importlib.import_module("xxhash").xxh3_64_intdigest
    except ImportError:
        return None
    return xxh3


def _find(path: Path) -> Path:
    if (path / _MANIFEST).exists():
        return path
    folders = [*path.glob("step-*"), *path.glob("checkpoints/step-*")]
    steps = {int(each.name[5:]): each for each in folders if re.fullmatch(r"step-\d+", each.name)}
    if not steps:
        raise CheckpointError(f"{path} is not a checkpoint, and holds none")
    return steps[max(steps)]


class Checkpoint:
    """While the object lives, a running job's retention leaves the checkpoint alone."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Opens a checkpoint's folder, or the newest in a job's folder."""
        self.path = _find(Path(path).resolve())
        self._hash = _hash_function()
        self._verified: set[str] = set()
        self.manifest = self._open_manifest()
        self.step = int(self.manifest["step"])
        self.replicas = int(self.manifest["replicas"])
        self._tensors = {each["name"]: each for each in self.manifest["tensors"]}
        self.base = self._open_base() if "base" in self.manifest else None

    @property
    def names(self) -> list[str]:
        """Of all tensors: weights, optimizer state, keyed tables' ids and semi-sync's state."""
        return list(self._tensors)

    @property
    def chain(self) -> list[Checkpoint]:
        """From the full checkpoint to this one."""
        return [*(self.base.chain if self.base else []), self]

    def state_dict(self) -> dict[str, Tensor]:
        """The weights under TorchRec's keys."""
        states = (_OPTIMIZER, _PIPELINE, _KEYED)
        return {key: self.tensor(key) for key in self._tensors if not key.startswith(states)}

    def tokens(self, key: str) -> Tensor:
        """Of the ids that have a keyed table's first rows: the bits of their text's XXH3-64."""
        return self.tensor(f"{_KEYED}{key}.tokens")

    def optimizer_state(self, key: str) -> dict[str, Tensor]:
        """One parameter's entry in the `state` of a torch.optim optimizer."""
        if key not in self._tensors:
            raise KeyError(f"{self.path} has no parameter {key}")
        names = {state: f"{_OPTIMIZER}{key}.{state}" for state in _OPTIMIZER_STATES}
        found = {state: self.tensor(name) for state, name in names.items() if name in self._tensors}
        if found and "step" not in found:  # Tables share one count.
            found["step"] = torch.tensor(float(self.manifest["training"]["sparse_steps"]))
        return found

    def load_optimizer(
        self, optimizer: torch.optim.Optimizer, named_parameters: Iterable[tuple[str, Tensor]]
    ) -> None:
        """Loads the state of the optimizer's parameters. Its learning rate and the like stay."""
        keys = {id(parameter): key for key, parameter in named_parameters}
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        states = [self.optimizer_state(keys[id(parameter)]) for parameter in parameters]
        optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(enumerate(states))})

    def tensor(self, name: str, replica: int | None = None) -> Tensor:
        """A whole tensor as one replica had it, by default the replicas' average.

        A tensor without columns is a set of rows, and comes as their numbers.
        """
        if name not in self._tensors:
            raise KeyError(f"{self.path} has no tensor {name}")
        if replica is not None and not 0 <= replica < self.replicas:
            raise IndexError(f"{self.path} has {self.replicas} replicas, so none is {replica}")
        replicas = range(self.replicas) if replica is None else [replica]
        info = self._tensors[name]
        if info["dtype"] == _INTEGERS:
            return self._integers(name)
        own = [each for each in self._pieces(name, are_common=False) if each.replica in replicas]
        if int(info["columns"]) == 0:
            rows: Tensor = torch.unique(torch.cat([torch.arange(0), *(each.rows for each in own)]))
            return rows

        if own and len(replicas) > 1:
            total = torch.zeros((), dtype=torch.float64)
            for each in replicas:
                pieces = [piece for piece in own if piece.replica == each]
                total = total + self._assemble(name, pieces).double()
            matrix = (total / len(replicas)).float().to(_DTYPES[info["dtype"]])
        else:
            matrix = self._assemble(name, own)
        if matrix.isnan().any():
            raise self._damaged(f"no part holds all of {name}")
        if info["one_value_per_row"]:
            matrix = matrix.mean(dim=1, dtype=torch.float64).to(matrix.dtype)
        return matrix.reshape([int(size) for size in info["shape"]])

    def pieces(self, name: str) -> list[Piece]:
        """What this checkpoint's own parts, and not its bases', hold of a tensor."""
        return [*self._pieces(name, are_common=True), *self._pieces(name, are_common=False)]

    def _damaged(self, fault: str) -> CheckpointError:
        return CheckpointError(f"checkpoint {self.path} is damaged: {fault}")

    def _open_manifest(self) -> Json:
        try:
            file = (self.path / _MANIFEST).open("rb")
        except FileNotFoundError:
            raise self._damaged(f"{_MANIFEST} is missing") from None
        weakref.finalize(self, file.close)
        with contextlib.suppress(OSError):  # Some file systems have no locks.
            fcntl.flock(file, fcntl.LOCK_SH)
        text = file.read()

        version = re.match(rb'\{\s*"format_version":\s*(\d+)', text)
        if version and int(version[1]) > FORMAT_VERSION:
            raise CheckpointError(
                f"checkpoint {self.path} has format {int(version[1])}, which is newer than this "
                f"reader's {FORMAT_VERSION}. Use the reader of the release that wrote it."
            )
        whole = re.fullmatch(rb'(.*),"checksum":"([0-9a-f]{16})"\}\n', text)
        if not version or not whole:
            raise self._damaged(f"{_MANIFEST} is cut short or malformed")
        if self._hash and self._hash(whole[1]) != int(whole[2], 16):
            raise self._damaged(f"{_MANIFEST} fails its checksum")
        manifest: Json = json.loads(text)
        return manifest

    def _open_base(self) -> Checkpoint:
        wanted = self.manifest["base"]
        folder = self.path.with_name(f"step-{int(wanted['step'])}")
        if int(wanted["step"]) >= self.step or not (folder / _MANIFEST).exists():
            raise self._damaged(f"its base {folder} is missing")
        base = Checkpoint(folder)
        if base.manifest["id"] != wanted["id"]:
            raise self._damaged(f"{folder} is not the checkpoint that it was based on")
        return base

    def _verified_file(self, part: Json) -> Path:
        name = str(part["file"])
        path = self.path / name
        if name in self._verified:
            return path
        if path.parent != self.path or not path.is_file():
            raise self._damaged(f"{name} is missing")
        if path.stat().st_size != int(part["bytes"]):
            raise self._damaged(f"{name} has {path.stat().st_size} bytes, not {part['bytes']}")
        if self._hash:
            with path.open("rb") as file:
                for checksum in part["checksums"]:
                    if self._hash(file.read(int(part["block_bytes"]))) != int(checksum):
                        raise self._damaged(f"{name} fails its checksum")
        self._verified.add(name)
        return path

    def _pieces(self, name: str, are_common: bool) -> Iterator[Piece]:
        index = self.names.index(name)
        for part in self.manifest["parts"]:
            for number, piece in enumerate(part["pieces"]):
                if index in piece["tensors"] and ("replica" not in piece) == are_common:
                    yield self._read_piece(part, number, name)

    def _read_piece(self, part: Json, number: int, name: str) -> Piece:
        piece = part["pieces"][number]
        rows = range(int(piece["row_begin"]), int(piece["row_end"]))
        columns = range(int(piece["column_begin"]), int(piece["column_end"]))
        key = f"{number}/{name}[{rows.start}:{rows.stop},{columns.start}:{columns.stop}]"
        if "replica" in piece:
            key += f"@replica-{piece['replica']}"
        with safe_open(self._verified_file(part), framework="pt") as arrays:
            values = arrays.get_tensor(key)
            is_listed = "listed_rows" in piece
            offsets = arrays.get_tensor(f"{number}/rows") if is_listed else torch.arange(len(rows))
        values = values[:, None] if values.dim() == 1 else values
        return Piece(rows.start + offsets, columns, values, piece.get("replica"))

    def _common_pieces(self, name: str) -> Iterator[Piece]:
        """The oldest first."""
        info = self._tensors[name]
        for link in self.chain:
            theirs = link._tensors.get(name, {})
            has_grown = theirs.get("dtype") == info["dtype"] == _INTEGERS
            if has_grown or all(theirs.get(field) == info[field] for field in _MATRIX_FIELDS):
                yield from link._pieces(name, are_common=True)

    def _integers(self, name: str) -> Tensor:
        values = torch.zeros(int(self._tensors[name]["rows"]), dtype=torch.int64)
        is_held = torch.zeros_like(values, dtype=torch.bool)
        for piece in self._common_pieces(name):
            values[piece.rows] = piece.values[:, 0]
            is_held[piece.rows] = True
        if not is_held.all():
            raise self._damaged(f"no part holds all of {name}")
        return values

    def _assemble(self, name: str, own: list[Piece]) -> Tensor:
        """Elements that nothing holds are NaN, which no stored value is."""
        info = self._tensors[name]
        size = (int(info["rows"]), int(info["columns"]))
        matrix = torch.full(size, torch.nan, dtype=_DTYPES[info["dtype"]])
        for piece in itertools.chain(self._common_pieces(name), own):
            matrix[piece.rows, piece.columns.start : piece.columns.stop] = piece.values
        return matrix
