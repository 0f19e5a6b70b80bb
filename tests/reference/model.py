"""DLRM and DCNv2 as plain functions of tensors that carry TorchRec's names."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tests.reference.job import Feature, Job
from tests.reference.samples import Bags

Weights = dict[str, Tensor]
Linear = Callable[[Tensor, Tensor, Tensor | None], Tensor]

STORAGE = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
CROSS = "inter_arch.crossnet"


def _bottom_layers(job: Job) -> list[str]:
    return [f"dense_arch.model._mlp.{index}._linear" for index in range(len(job.bottom) + 1)]


def _top_layers(job: Job) -> list[str]:
    hidden = [f"over_arch.model.0._mlp.{index}._linear" for index in range(len(job.top) - 1)]
    return [*hidden, "over_arch.model.1"]


def uniform(generator: torch.Generator, bound: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(-bound, bound, generator=generator)


def random_dense_weights(job: Job, generator: torch.Generator) -> Weights:
    if job.network:
        return job.network.random_weights(job, generator)
    weights = {}

    def add_mlp(layers: list[str], inputs: int, widths: tuple[int, ...]) -> None:
        for layer, outputs in zip(layers, widths, strict=True):
            weights[f"{layer}.weight"] = uniform(generator, math.sqrt(3 / inputs), outputs, inputs)
            weights[f"{layer}.bias"] = uniform(generator, math.sqrt(1 / inputs), outputs)
            inputs = outputs

    add_mlp(_bottom_layers(job), max(job.dense_inputs, 1), (*job.bottom, job.dim))
    vectors = len(job.features) + 1
    width = vectors * job.dim if job.cross_layers else job.dim + math.comb(vectors, 2)
    rank = job.cross_rank
    for layer in range(job.cross_layers):
        bound = math.sqrt(6 / (width + rank))
        weights[f"{CROSS}.W_kernels.{layer}"] = uniform(generator, bound, width, rank)
        weights[f"{CROSS}.V_kernels.{layer}"] = uniform(generator, bound, rank, width)
        weights[f"{CROSS}.bias.{layer}"] = uniform(generator, 0.1, width)
    add_mlp(_top_layers(job), width, job.top)
    return weights


def _decide_relus(job: Job, weights: Weights) -> None:
    """Leaves each hidden unit clearly on or clearly off.

    Rounding to 16 bits would flip undecided ones so often that no two runs stayed close.
    """
    for layer in _bottom_layers(job) + _top_layers(job)[:-1]:
        weights[f"{layer}.weight"] /= 4
        bias = weights[f"{layer}.bias"]
        bias += torch.where(torch.arange(len(bias)) % 3 == 1, -2, 2)


def random_weights(job: Job, seed: int) -> Weights:
    """Tables are large enough to sway the loss, and come in the type that they are stored in."""
    generator = torch.Generator().manual_seed(seed)
    weights = random_dense_weights(job, generator)
    if job.uses_16_bits and not job.network:
        _decide_relus(job, weights)
    for table in job.tables:
        dim = job.dim_of(table)
        values = uniform(generator, 1 / math.sqrt(dim), table.rows, dim)
        weights[table.key] = values.to(STORAGE[table.dtype])
    for feature in job.features:
        if feature.positions:
            # Under top_k they start tied, so that training changes which ids are kept.
            spread = 0 if feature.top_k else 0.5
            weights[feature.position_key] = 1 + uniform(generator, spread, feature.positions)
        if feature.half_life:
            weights[feature.rate_key] = uniform(generator, 0.5, 1) - 1.5
    return weights


def _round_to_bf16(tensor: Tensor) -> Tensor:
    return tensor.bfloat16().to(tensor.dtype)


class _Bf16Product(torch.autograd.Function):
    """x @ weight.T, with both operands of it and of its two gradients rounded to bf16."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        x, weight = _round_to_bf16(x), _round_to_bf16(weight)
        context.save_for_backward(x, weight)
        return x @ weight.T

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = context.saved_tensors
        gradient = _round_to_bf16(gradients[0])
        return gradient @ weight, gradient.T @ x


def bf16_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = _Bf16Product.apply(x, weight)  # type: ignore[no-untyped-call]
    return product if bias is None else product + bias


def pool(feature: Feature, table: Tensor, bags: Bags, sparse_gradient: bool = False) -> Tensor:
    """A sequence is not pooled, but padded with zeros."""
    if feature.max_length:
        padded = table.new_zeros(len(bags.offsets) - 1, feature.max_length, table.shape[1])
        return padded.index_put((bags.samples, bags.positions), table[bags.ids])
    return functional.embedding_bag(
        bags.ids,
        table,
        bags.offsets,
        mode=feature.table.pooling,
        sparse=sparse_gradient,
        per_sample_weights=None if bags.weights is None else bags.weights.to(table.dtype),
        include_last_offset=True,
    )


def logits(
    job: Job,
    weights: Weights,
    dense: Tensor,
    pooled: list[Tensor],
    linear: Linear = functional.linear,
    relu: Callable[[Tensor], Tensor] = torch.relu,
) -> Tensor:
    """`pooled` follows `job.features_by_table`."""

    def apply(layer: str, x: Tensor) -> Tensor:
        return linear(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"])

    if not job.dense_inputs:
        dense = dense.new_zeros(len(dense), 1)
    for layer in _bottom_layers(job):
        dense = relu(apply(layer, dense))
    vectors = torch.stack([dense, *pooled], dim=1)

    if job.cross_layers:
        x = first = vectors.flatten(1)
        for index in range(job.cross_layers):
            narrow = linear(x, weights[f"{CROSS}.V_kernels.{index}"], None)
            up, bias = weights[f"{CROSS}.W_kernels.{index}"], weights[f"{CROSS}.bias.{index}"]
            x = first * linear(narrow, up, bias) + x
    else:
        count = vectors.shape[1]
        rows, columns = torch.triu_indices(count, count, offset=1, device=vectors.device)
        x = torch.cat([dense, (vectors @ vectors.mT)[:, rows, columns]], dim=1)

    *hidden, last = _top_layers(job)
    for layer in hidden:
        x = relu(apply(layer, x))
    return apply(last, x).squeeze(1)
