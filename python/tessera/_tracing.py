"""Traces a module with torch.export, once for training and once for scoring."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from tessera._lowering import lower

# torch.export takes 0 and 1 for constants.
_EXAMPLE_BATCH = 7

Inputs = tuple[Tensor, list[Tensor], list[Tensor]]


class ExportError(Exception):
    """A module cannot be saved, or weights do not fit it."""


@dataclass(frozen=True)
class Feature:
    name: str
    dim: int
    # Above 0 it is a sequence.
    max_length: int = 0


class Adapter(nn.Module):
    """Gives the user's module flat inputs, and one vector for each output."""

    def __init__(self, module: nn.Module, features: Sequence[Feature]) -> None:
        super().__init__()
        self.module = module
        self.features = tuple(features)

    def call(self, dense: Tensor, vectors: list[Tensor], lengths: list[Tensor]) -> Any:
        names = [feature.name for feature in self.features]
        sequences = [feature.name for feature in self.features if feature.max_length]
        embeddings = dict(zip(names, vectors, strict=True))
        if not sequences:
            return self.module(dense, embeddings)
        return self.module(dense, embeddings, dict(zip(sequences, lengths, strict=True)))

    def forward(self, dense: Tensor, vectors: list[Tensor], lengths: list[Tensor]) -> list[Tensor]:
        return _outputs(self.call(dense, vectors, lengths), dense.shape[0])


@dataclass(frozen=True)
class Trace:
    adapter: Adapter
    dense_features: int
    # The parameters that get a gradient, by their first names in the user's module.
    trained: set[str]
    output_names: list[str]
    training: ExportedProgram
    scoring: ExportedProgram


def first_names(module: nn.Module) -> dict[str, tuple[str, Tensor]]:
    """For every name of a parameter or buffer, the tensor and its first name: it may be tied."""
    named = itertools.chain(
        module.named_parameters(remove_duplicate=False),
        module.named_buffers(remove_duplicate=False),
    )
    firsts: dict[int, tuple[str, Tensor]] = {}
    return {name: firsts.setdefault(id(tensor), (name, tensor)) for name, tensor in named}


def trace(module: nn.Module, dense_features: int, features: Sequence[Feature]) -> Trace:
    for name, parameter in module.named_parameters():
        if parameter.dtype != torch.float32:
            raise ExportError(f"{name} is {parameter.dtype}. Call float() on the module first.")
    adapter = Adapter(copy.deepcopy(module).cpu(), features)
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    # That path is one opaque operator, without a gradient.
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            trained, names = _try_out(copy.deepcopy(adapter).train(), dense_features)
            training, scoring = _export_both(adapter, dense_features)
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
    return Trace(adapter, dense_features, trained, names, training, scoring)


def _outputs(result: Any, batch: int) -> list[Tensor]:
    if isinstance(result, Tensor):
        outputs = list(result.unbind(1)) if result.dim() == 2 else [result]
    elif isinstance(result, Mapping):
        outputs = [result[name] for name in sorted(result)]
    else:
        outputs = list(result) if isinstance(result, Sequence) else [result]
    for output in outputs:
        if isinstance(output, Tensor) and output.shape in ((batch,), (batch, 1)):
            continue
        found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise ExportError(
            f"For a batch of {batch} the module returns {found}. Return one number for each "
            "sample and head: a tensor of [batch] or [batch, heads], or a tuple or dict of [batch]."
        )
    return [output.reshape(batch) for output in outputs]


def _example(dense_features: int, features: Sequence[Feature]) -> Inputs:
    vectors, lengths = [], []
    for feature in features:
        positions = [feature.max_length] if feature.max_length else []
        vectors.append(torch.zeros(_EXAMPLE_BATCH, *positions, feature.dim))
        lengths += [torch.full([_EXAMPLE_BATCH], length) for length in positions]
    return torch.zeros(_EXAMPLE_BATCH, dense_features), vectors, lengths


def _backward_steps(outputs: list[Tensor]) -> Iterator[Any]:
    waiting = [output.grad_fn for output in outputs]
    seen = set()
    while waiting:
        step = waiting.pop()
        if step is not None and step not in seen:
            seen.add(step)
            waiting += [before for before, _ in step.next_functions]
            yield step


def _try_out(adapter: Adapter, dense_features: int) -> tuple[set[str], list[str]]:
    """Runs it without tracing, to find the trained parameters and the names of the outputs."""
    dense, vectors, lengths = _example(dense_features, adapter.features)
    result = adapter.call(dense, [each.requires_grad_().clone() for each in vectors], lengths)
    reached = set()
    for step in _backward_steps(_outputs(result, _EXAMPLE_BATCH)):
        if isinstance(step, torch.autograd.function.BackwardCFunction):
            raise ExportError(
                f"The module has the gradient {type(step).__name__} in Python, which torch.export "
                "would leave out. Write it with tensor operators and detach()."
            )
        reached.add(id(getattr(step, "variable", None)))
    parameters = adapter.module.named_parameters()
    trained = {name for name, parameter in parameters if id(parameter) in reached}
    return trained, sorted(result) if isinstance(result, Mapping) else []


def _export_both(adapter: Adapter, dense_features: int) -> tuple[ExportedProgram, ExportedProgram]:
    def export(is_training: bool) -> ExportedProgram:
        inputs = _example(dense_features, adapter.features)
        rows = {0: Dim("batch")}
        shapes = (rows, [rows] * len(inputs[1]), [rows] * len(inputs[2]))
        adapter.train(is_training)
        return torch.export.export(adapter, inputs, dynamic_shapes=shapes, strict=False)

    try:
        training, scoring = export(is_training=True), export(is_training=False)
        # Lowering takes longest.
        if _are_same(training, scoring):
            return (lowered := lower(training)), lowered
        return lower(training), lower(scoring)
    except ExportError:
        raise
    except Exception as error:
        raise ExportError(
            "torch.export cannot trace the module for every batch size. Neither the batch size "
            f"nor a tensor's values may decide what its Python code does. It says: {error}"
        ) from error


def _are_same(left: ExportedProgram, right: ExportedProgram) -> bool:
    def is_common(name: str, value: Any) -> bool:
        other = right.constants.get(name)
        return isinstance(value, Tensor) and isinstance(other, Tensor) and value.equal(other)

    return str(left) == str(right) and all(itertools.starmap(is_common, left.constants.items()))
