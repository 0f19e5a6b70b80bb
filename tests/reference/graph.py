"""A job's `graph`, run by PyTorch from the same description."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tests.reference import blocks
from tests.reference.job import Job, given
from tests.reference.network import Features, Head, Network

# A vector has no lengths.
Value = tuple[Tensor, Tensor | None]


@dataclass(frozen=True, eq=False)
class Block:
    """Its `inputs` are blocks above it, features, `dense` and `sparse`."""

    name: str
    inputs: list[str]
    kind: str
    settings: dict[str, Any]


def block(name: str, inputs: str, kind: str, **settings: Any) -> Block:
    return Block(name, inputs.split(), kind, settings)


class _CrossNetwork(nn.Module):
    def __init__(self, width: int, layers: int, rank: int) -> None:
        super().__init__()
        self.V_kernels = nn.ParameterList(torch.zeros(rank, width) for _ in range(layers))
        self.W_kernels = nn.ParameterList(torch.zeros(width, rank) for _ in range(layers))
        self.bias = nn.ParameterList(torch.zeros(width) for _ in range(layers))

    def forward(self, first: Tensor) -> Tensor:
        x = first
        for down, up, bias in zip(self.V_kernels, self.W_kernels, self.bias, strict=True):
            x = first * (x @ down.T @ up.T + bias) + x
        return x


def _masked(value: Value) -> Tensor:
    x, lengths = value
    if lengths is None:
        return x
    return x * (torch.arange(x.shape[1]) < lengths[:, None])[..., None]


def _joined(values: list[Value]) -> Value:
    return torch.cat([_masked(value) for value in values], -1), values[0][1]


def _new_module(job: Job, spec: Block, inputs: list[list[Value]]) -> nn.Module:
    """`inputs` has the values that each name stands for."""
    values = [value for named in inputs for value in named]
    width, settings = sum(x.shape[-1] for x, _ in values), spec.settings
    match spec.kind:
        case "mlp":
            return blocks.Mlp(width, settings["widths"])
        case "linear":
            return nn.Linear(width, settings["width"])
        case "cross_network":
            return _CrossNetwork(width, settings.get("layers", 1), settings["rank"])
        case "factorization_machine":
            elementwise = settings.get("elementwise", False)
            return blocks.FactorizationMachine(width // len(values), elementwise)
        case "layer_norm":
            return nn.LayerNorm(width, settings.get("epsilon", 1e-5))
        case "dropout":
            return blocks.Dropout(settings["rate"], job.seed, spec.name)
        case "pool":
            return blocks.Pool(settings.get("mode", "mean"))
        case "target_attention":
            widths, softmax = settings.get("widths", []), settings.get("softmax", True)
            return blocks.TargetAttention(width // 2, widths, softmax)
        case "self_attention":
            flags = [settings.get(flag, False) for flag in ("causal", "positions", "residual")]
            length = values[0][0].shape[1]
            return blocks.SelfAttention(width, length, settings.get("heads", 1), *flags)
        case "mixture_of_experts":
            return blocks.MixtureOfExperts(width, settings["experts"], settings["widths"])
        case "gate":
            return blocks.Gate(_joined(inputs[0])[0].shape[-1], len(inputs) - 1)
    return nn.Identity()


def _run(spec: Block, module: nn.Module, inputs: list[list[Value]], step: int) -> Value:
    values = [value for named in inputs for value in named]
    match spec.kind:
        case "add":
            return torch.stack([_joined(named)[0] for named in inputs]).sum(0), values[0][1]
        case "gate":
            selector, *experts = (_joined(named)[0] for named in inputs)
            return module(selector, experts), None
        case "dot_interaction":
            vectors = torch.stack([x for x, _ in values], 1)
            rows, columns = torch.triu_indices(len(values), len(values), offset=1)
            return torch.cat([vectors[:, 0], (vectors @ vectors.mT)[:, rows, columns]], 1), None
        case "target_attention":
            target, _ = _joined([value for value in values if value[1] is None])
            return module(target, *_joined([each for each in values if each[1] is not None])), None
    x, lengths = _joined(values)
    match spec.kind:
        case "pool":
            return module(x, lengths), None
        case "self_attention":
            return module(x, lengths), lengths
        case "dropout":
            return module(x, step), lengths
    return module(x), lengths


class _Graph(nn.Module):
    def __init__(self, job: Job, graph: "Graph") -> None:
        """A pass over one sample of zeros tells each block's widths."""
        super().__init__()
        self._job, self._graph = job, graph
        self.blocks, self.heads = nn.ModuleDict(), nn.ModuleDict()
        pooled, sequences = {}, {}
        for feature in job.features_by_table:
            dim = job.dim_of(feature.table)
            if feature.max_length:
                lengths = torch.ones(1, dtype=torch.int64)
                sequences[feature.name] = torch.zeros(1, feature.max_length, dim), lengths
            else:
                pooled[feature.name] = torch.zeros(1, dim)
        self.forward(Features(torch.zeros(1, job.dense_inputs), pooled, sequences, 0))

    def forward(self, features: Features) -> Tensor:
        dense: list[Value] = [(x[:, None], None) for x in features.dense.T]
        pooled: dict[str, Value] = {name: (x, None) for name, x in features.pooled.items()}
        values = dict(zip(self._job.dense_columns, dense, strict=True)) | pooled
        named: dict[str, list[Value]] = {name: [value] for name, value in values.items()}
        named |= {name: [value] for name, value in features.sequences.items()}
        named |= {"dense": dense, "sparse": list(pooled.values())}
        for spec in self._graph.blocks:
            inputs = [named[name] for name in spec.inputs]
            if spec.name not in self.blocks:
                self.blocks[spec.name] = _new_module(self._job, spec, inputs)
            named[spec.name] = [_run(spec, self.blocks[spec.name], inputs, features.step)]
        outputs = []
        for head in self._graph.heads:
            x, _ = _joined(named[str(head.input)])
            if head.name not in self.heads:
                self.heads[head.name] = nn.Linear(math.prod(x.shape[1:]), 1)
            outputs.append(self.heads[head.name](x))
        return torch.cat(outputs, 1)


class Graph(Network):
    def __init__(self, blocks: list[Block], heads: list[Head]) -> None:
        self.blocks = blocks
        self.heads = tuple(heads)

    def spec(self, job: Job) -> dict[str, Any]:
        """The blocks are listed last first, so that Tessera has to find their order."""
        listed = [
            {"name": each.name, "inputs": each.inputs, each.kind: each.settings}
            for each in reversed(self.blocks)
        ]
        return {"graph": {"blocks": listed, "heads": [given(head) for head in self.heads]}}

    def module(self, job: Job) -> nn.Module:
        return _Graph(job, self)
