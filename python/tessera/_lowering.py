"""Rewrites a traced program without side effects, and in operators that the workers run."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram

aten = torch.ops.aten


def lower(program: ExportedProgram) -> ExportedProgram:
    for module in program.graph_module.modules():
        if isinstance(module, fx.GraphModule):
            _rewrite(module)
    with warnings.catch_warnings():
        # PyTorch warns of its own use of a class.
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        lowered: ExportedProgram = program.run_decompositions(dict(_DECOMPOSITIONS))
    return lowered


def _rewrite(module: fx.GraphModule) -> None:
    """Prepares what decomposing would get wrong."""
    graph = module.graph
    for node in list(graph.nodes):
        if node.target is aten.view.default:
            # It may have relied on the strides of an operator that is about to be replaced.
            node.target = aten.reshape.default
        elif node.target is aten.slice.Tensor and node.args[2:] == (0, sys.maxsize):
            # As from x[:, 0], which only seems to work along the batch axis.
            node.target, node.args = aten.alias.default, node.args[:1]
        elif node.target is aten.dropout_.default:
            with graph.inserting_before(node):
                dropped = graph.call_function(aten.dropout.default, node.args, node.kwargs)
            dropped.meta = dict(node.meta)
            node.target, node.args, node.kwargs = aten.copy_.default, (node.args[0], dropped), {}
        elif node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not node.args[0]:
            for result in list(node.users):
                _detach(result)
    module.recompile()


def _detach(node: fx.Node) -> None:
    if not isinstance(node.meta.get("val"), Tensor):
        return
    with node.graph.inserting_after(node):
        detached = node.graph.call_function(aten.detach.default, (node,))
    detached.meta = dict(node.meta)
    node.replace_all_uses_with(detached, lambda user: user is not detached)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """The fused kernels draw their own dropout, and on a GPU add up gradients in any order."""
    if enable_gqa:
        key = key.repeat_interleave(query.shape[-3] // key.shape[-3], dim=-3)
        value = value.repeat_interleave(query.shape[-3] // value.shape[-3], dim=-3)
    scores = (query * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)) @ key.mT
    if is_causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:]).tril() == 0, -math.inf)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(attn_mask.logical_not(), -math.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask
    weights = aten._safe_softmax(scores, -1)
    return (torch.dropout(weights, dropout_p, True) if dropout_p else weights) @ value


def _normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, var: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    channels = [-1] + [1] * (x.dim() - 2)
    inverse = (var + eps).rsqrt()
    y = (x - mean.view(channels)) * (inverse if weight is None else inverse * weight).view(channels)
    return y if bias is None else y + bias.view(channels), mean, inverse


def _statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """In means over the batch, which the workers take together."""
    axes = [0, *range(2, x.dim())]
    mean = x.mean(axes, keepdim=True)
    return mean.flatten(), (x - mean).square().mean(axes)


def _batch_norm_in_training(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    if not training:
        scored = _normalize(x, weight, bias, running_mean, running_var, eps)
        return *scored, running_mean.clone(), running_var.clone()
    mean, var = _statistics(x)
    count = torch.ones_like(x.select(1, 0)).sum()
    unbiased = var * (count / (count - 1).clamp(min=1))
    updated = running_mean.lerp(mean, momentum), running_var.lerp(unbiased, momentum)
    return *_normalize(x, weight, bias, mean, var, eps), *updated


def _batch_norm_in_eval(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    return _normalize(x, weight, bias, running_mean, running_var, eps)


def _batch_norm_without_buffers(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    return _normalize(x, weight, bias, *_statistics(x), eps)


def _add_product(x: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    product = left @ right if alpha == 1 else left @ right * alpha
    return product if beta == 0 else torch.add(product, x, alpha=beta)


def _assign_under_mask(
    x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False
) -> Any:
    """x[mask] = number."""
    mask = indices[0]
    if len(indices) > 1 or mask is None or mask.dtype != torch.bool or values.dim() or accumulate:
        return NotImplemented
    return torch.where(mask.view(*mask.shape, *[1] * (x.dim() - mask.dim())), values, x)


def _copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    """The operator has no gradient."""
    return source.to(x.dtype).expand(x.shape).clone()


_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.scaled_dot_product_attention.default: _attention,
    aten._native_batch_norm_legit_functional.default: _batch_norm_in_training,
    aten._native_batch_norm_legit_no_training.default: _batch_norm_in_eval,
    aten._native_batch_norm_legit.no_stats: _batch_norm_without_buffers,
    aten.addmm.default: _add_product,
    aten.baddbmm.default: _add_product,
    aten.index_put.default: _assign_under_mask,
    aten.copy.default: _copy,
    aten.type_as.default: lambda x, other: x.to(other.dtype, copy=True),
    # Whatever the memory held before must not reach the model.
    aten.empty.memory_format: lambda size, dtype=None, **_: torch.zeros(size, dtype=dtype),
    aten.empty_like.default: lambda x, dtype=None, **_: torch.zeros_like(x, dtype=dtype),
    aten.new_empty.default: lambda x, size, dtype=None, **_: x.new_zeros(size, dtype=dtype),
}
