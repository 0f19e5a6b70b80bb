"""Turns a trace into the plain data that docs/exported.md describes.

It writes whatever operators it finds. Which of them may run is the coordinator's decision.
"""

from __future__ import annotations

import math
import operator
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from tessera._tracing import ExportError, Trace, first_names

FORMAT_VERSION = 1

Json = dict[str, Any]

# Where a tensor lies, and how, is up to the worker.
_PLACEMENT = {"device", "layout", "memory_format", "pin_memory"}
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
# A size that is a constant or a multiple for all of these batches is taken for one. The worker
# checks every shape again.
_PROBES = (2, 3, 7, 1_000_003, 2**31 - 1)


def write_program(trace: Trace, dense_names: list[str]) -> tuple[Json, dict[str, Tensor]]:
    """Returns the program, and its weights as float32."""
    graphs = [_Graph(trace.training), _Graph(trace.scoring)]
    tensors = _Tensors(trace, graphs)
    program = {
        "format_version": FORMAT_VERSION,
        "dense_features": trace.dense_features,
        "dense_names": dense_names,
        "features": [asdict(feature) for feature in trace.adapter.features],
        "weights": [
            {"name": name, **_describe(tensor), "trained": name in trace.trained}
            for name, tensor in tensors.weights.items()
        ],
        "constants": tensors.constants,
        "output_names": trace.output_names,
        "training": graphs[0].write(tensors),
        "scoring": graphs[1].write(tensors),
    }
    return program, {name: _stored(name, tensor) for name, tensor in tensors.weights.items()}


def _type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _describe(tensor: Tensor) -> Json:
    return {"shape": list(tensor.shape), "dtype": _type_name(tensor.dtype)}


def _stored(name: str, tensor: Tensor) -> Tensor:
    stored = tensor.detach().to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    if not stored.isfinite().all():
        raise ExportError(f"{name} is trained or updated, so all its values must be finite.")
    return stored


def _constant(tensor: Tensor) -> Json:
    values = tensor.flatten().tolist()
    if tensor.is_floating_point():
        return _describe(tensor) | {"values": [x if math.isfinite(x) else str(x) for x in values]}
    return _describe(tensor) | {"values": [int(x) for x in values]}


def _place(node: fx.Node) -> str:
    stack = list(node.meta.get("nn_module_stack", {}).values())
    path, kind = stack[-1] if stack else ("", "")
    if not path.startswith("module."):
        return ""
    return f"{path.removeprefix('module.')} ({kind.rpartition('.')[2]})"


class _Tensors:
    """Sorts what the graphs read into weights, which checkpoints hold, and constants."""

    def __init__(self, trace: Trace, graphs: list[_Graph]) -> None:
        self._names = first_names(trace.adapter.module)
        persistent = trace.adapter.module.state_dict().keys()
        updated = {self.first_name(target) for graph in graphs for target in graph.updates}

        def is_weight(name: str, tensor: Tensor) -> bool:
            if isinstance(tensor, torch.nn.Parameter) or name in updated:
                return True
            is_plain = tensor.dtype == torch.float32 and bool(tensor.isfinite().all())
            return is_plain and name in persistent

        self.weights = {
            name: tensor
            for name, tensor in self._names.values()
            if tensor.numel() > 0 and is_weight(name, tensor)
        }
        self.constants: list[Json] = []
        # Among the weights, and then the constants.
        self.places = {
            node: self._place(target, graph.program)
            for graph in graphs
            for node, target in graph.tensors.items()
        }

    def first_name(self, target: str) -> str:
        if (name := target.removeprefix("module.")) not in self._names:
            raise ExportError(f"The module changes its tensor {name}. Register that as a buffer.")
        return self._names[name][0]

    def _place(self, target: str, program: ExportedProgram) -> int:
        name, tensor = self._names.get(target.removeprefix("module."), (None, None))
        if name in self.weights:
            return list(self.weights).index(name)
        value = program.constants[target] if tensor is None else tensor
        if not isinstance(value, Tensor):
            raise ExportError(f"The module uses {target}, which is no tensor. Leave it out.")
        if (constant := _constant(value)) not in self.constants:
            self.constants.append(constant)
        return len(self.weights) + self.constants.index(constant)


class _Graph:
    def __init__(self, program: ExportedProgram) -> None:
        self.program = program
        signature = program.graph_signature
        nodes = {node.name: node for node in program.graph.nodes}
        self._inputs = [nodes[str(name)] for name in signature.user_inputs]
        self._batch = self._inputs[0].meta["val"].shape[0].node.expr
        self._sizes: dict[Any, Any] = {}
        self._outputs = [nodes[str(name)] for name in signature.user_outputs]
        if changed := sorted(signature.parameters_to_mutate.values()):
            raise ExportError(f"The module changes {changed} itself. Only buffers may be updated.")
        self.updates = {target: nodes[name] for name, target in signature.buffers_to_mutate.items()}
        self._needed = self._find_needed()
        self.tensors = {
            nodes[spec.arg.name]: str(spec.target)
            for spec in signature.input_specs
            if spec.kind != InputKind.USER_INPUT and nodes[spec.arg.name] in self._needed
        }
        self._numbers: dict[fx.Node, int] = {}
        self._count = 0

    def write(self, tensors: _Tensors) -> Json:
        self._numbers = {node: number for number, node in enumerate(self._inputs)}
        self._numbers |= {node: len(self._inputs) + tensors.places[node] for node in self.tensors}
        self._count = len(self._inputs) + len(tensors.weights) + len(tensors.constants)
        calls = [
            self._call(node)
            for node in self.program.graph.nodes
            if node in self._needed and node.op == "call_function"
            if node.target is not operator.getitem and not _is_size_arithmetic(node)
        ]
        weights = list(tensors.weights)
        return {
            "calls": calls,
            "outputs": [self._numbers[node] for node in self._outputs],
            "updates": [
                {"weight": weights.index(tensors.first_name(target)), "value": self._numbers[node]}
                for target, node in self.updates.items()
            ],
        }

    def _find_needed(self) -> set[fx.Node]:
        """Leaves out assertions, and what only gives a size that follows from the batch's."""
        needed = {*self._outputs, *self.updates.values()}
        for node in reversed(self.program.graph.nodes):
            value = node.meta.get("val")
            is_known = isinstance(value, _SYMBOLS) and value.node.expr.free_symbols <= {self._batch}
            if is_known or isinstance(value, int):
                needed.discard(node)
            elif node in needed:
                needed.update(node.all_input_nodes)
        return needed

    def _call(self, node: fx.Node) -> Json:
        target = node.target
        name, arguments = f"higher_order.{getattr(target, '__name__', target)}", {}
        if isinstance(target, torch._ops.OpOverload):
            name = str(target)
            for position, each in enumerate(target._schema.arguments):
                is_given = position < len(node.args)
                given = node.args[position] if is_given else node.kwargs.get(each.name)
                value = each.default_value if given is None else given
                if each.name in _PLACEMENT or (each.name == "dtype" and given is None):
                    continue
                if str(each.type) == "float" and isinstance(value, int):
                    value = float(value)
                arguments[each.name] = self._argument(value)
        return {"op": name, "in": _place(node), "args": arguments, "results": self._results(node)}

    def _results(self, node: fx.Node) -> list[list[Any] | None]:
        value = node.meta.get("val")
        if not isinstance(value, list | tuple):
            return [self._result(value, [node])]
        takers = [user for user in node.users if user in self._needed]
        return [
            self._result(item, [taker for taker in takers if taker.args[1] == index])
            for index, item in enumerate(value)
        ]

    def _result(self, value: Any, nodes: list[fx.Node]) -> list[Any] | None:
        if not nodes or not isinstance(value, Tensor):
            return None
        self._numbers |= dict.fromkeys(nodes, self._count)
        self._count += 1
        return [self._size(size) for size in value.shape]

    def _argument(self, value: Any) -> Any:
        if isinstance(value, fx.Node):
            if value in self._numbers:
                return {"value": self._numbers[value]}
            return self._size(value.meta.get("val"))
        if isinstance(value, list | tuple):
            return [self._argument(item) for item in value]
        if isinstance(value, torch.dtype):
            return {"dtype": _type_name(value)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        is_plain = value is None or isinstance(value, int | float | str)
        return value if is_plain else {"other": type(value).__name__}

    def _size(self, size: Any) -> Any:
        if not isinstance(size, _SYMBOLS):
            return size if isinstance(size, int) else {"other": type(size).__name__}
        formula = size.node.expr
        if formula not in self._sizes:
            self._sizes[formula] = {"other": str(formula).replace(str(self._batch), "batch")}
            if isinstance(size, torch.SymInt) and formula.free_symbols <= {self._batch}:
                values = [int(formula.subs(self._batch, batch)) for batch in _PROBES]
                factor = values[0] // _PROBES[0]
                if len(set(values)) == 1:
                    self._sizes[formula] = values[0]
                elif factor > 0 and values == [factor * batch for batch in _PROBES]:
                    self._sizes[formula] = {"batch": factor}
        return self._sizes[formula]


def _is_size_arithmetic(node: fx.Node) -> bool:
    """Such as adding two sizes in Python. The operators that they came from are written."""
    is_operator = isinstance(node.target, torch._ops.OperatorBase)
    return not is_operator and isinstance(node.meta.get("val"), _SYMBOLS)
