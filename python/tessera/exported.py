"""Saves a torch.nn.Module for `model.exported`, and loads its trained weights back.

    exported.save(module, "ranker.safetensors", dense=13, embeddings={"user": 16, "item": 16})
    exported.load_weights(module, "runs/a")

It needs torch and numpy, and to load also safetensors. docs/exported.md says what a module may do.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from tessera._program import write_program
from tessera._tracing import ExportError, Feature, first_names, trace

__all__ = ["ExportError", "load_weights", "save"]

_PROGRAM_KEY = "tessera.program"
_PREFIX = "module."
_WEIGHTS = "model.safetensors"


def save(
    module: nn.Module,
    path: str | os.PathLike[str],
    *,
    dense: int | Sequence[str] = 0,
    embeddings: Mapping[str, int] | None = None,
    sequences: Mapping[str, tuple[int, int]] | None = None,
) -> None:
    """Writes what the module computes, in training and in eval mode, and its present weights.

    It is called as `module(dense, embeddings)` or, if there are sequences, as
    `module(dense, embeddings, lengths)`, and returns an output for each of the job's heads: as a
    tensor of [batch] or [batch, heads], or as a tuple or dict of tensors of [batch] or [batch, 1].
    The module itself is left as it was.

    Args:
        module: everything but the embedding tables.
        path: the file to write, or to replace.
        dense: how many dense features the job has, or their names, which a job must then match.
        embeddings: each pooled feature's dim.
        sequences: each sequence feature's greatest length, and its dim.

    Raises:
        ExportError: if the module cannot be traced for every batch size.
    """
    if isinstance(dense, str) or (isinstance(dense, int) and dense < 0):
        raise ValueError(f"dense is {dense!r}. Give a count, or a list of names.")
    dense_names = [] if isinstance(dense, int) else list(dense)
    dense_count = dense if isinstance(dense, int) else len(dense_names)
    features = _features(embeddings or {}, sequences or {})
    program, weights = write_program(trace(module, dense_count, features), dense_names)
    text = json.dumps(program, separators=(",", ":"), allow_nan=False)
    _write_safetensors(Path(path), weights, {_PROGRAM_KEY: text})


def load_weights(module: nn.Module, path: str | os.PathLike[str]) -> None:
    """Copies trained parameters and buffers into the module that was saved, or into one like it.

    `path` is a job's folder, its export, or that one's model.safetensors. If the module does not
    fit, this raises ExportError and changes nothing.
    """
    from safetensors import safe_open

    given = Path(path)
    candidates = (given, given / _WEIGHTS, given / "export" / _WEIGHTS)
    file = next((each for each in candidates if each.is_file()), None)
    if file is None:
        raise FileNotFoundError(f"{given} is not an export, and holds none")
    with safe_open(file, framework="pt") as stored:
        keys = [key for key in list(stored.keys()) if key.startswith(_PREFIX)]
        trained = {key.removeprefix(_PREFIX): stored.get_tensor(key) for key in keys}

    tensors = dict(first_names(module).values())
    needed = {name for name, parameter in module.named_parameters() if parameter.numel() > 0}
    misfits = [f"it lacks {name}" for name in sorted(needed - trained.keys())]
    for name, values in trained.items():
        if name not in tensors:
            misfits.append(f"the module has no {name} of its own")
        elif tensors[name].shape != values.shape:
            misfits.append(f"its {name} is {list(values.shape)}, not {list(tensors[name].shape)}")
    if misfits:
        raise ExportError(f"{file} does not hold this module's weights: {'; '.join(misfits)}")
    with torch.no_grad():
        for name, values in trained.items():
            tensors[name].copy_(values)


def _features(
    embeddings: Mapping[str, int], sequences: Mapping[str, tuple[int, int]]
) -> list[Feature]:
    if both := sorted(embeddings.keys() & sequences.keys()):
        raise ValueError(f"{both} are among both embeddings and sequences. List each once.")
    sizes = [*embeddings.values(), *(size for pair in sequences.values() for size in pair)]
    if not sizes or min(sizes) < 1:
        raise ValueError("A job has sparse features. Give each one's sizes, which are at least 1.")
    pooled = [Feature(name, dim) for name, dim in embeddings.items()]
    return pooled + [Feature(name, dim, length) for name, (length, dim) in sequences.items()]


def _write_safetensors(path: Path, floats: dict[str, Tensor], metadata: dict[str, str]) -> None:
    """Without that library, which the GPU bundle's hosts need not have."""
    header: dict[str, object] = {"__metadata__": metadata}
    offset = 0
    for name, tensor in floats.items():
        offsets = [offset, offset + tensor.nbytes]
        header[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": offsets}
        offset += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    # A worker that is reading the old file goes on reading that one.
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with temporary.open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.writelines(tensor.numpy().data for tensor in floats.values())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
