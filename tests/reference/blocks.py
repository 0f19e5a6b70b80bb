"""The blocks that have kernels of their own, as PyTorch modules with Tessera's state dict keys.

A vector is [batch, width]. A sequence is [batch, positions, width], and comes with its lengths.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

LayerNorm = nn.LayerNorm


def _is_filled(sequence: Tensor, lengths: Tensor) -> Tensor:
    """[batch, positions], false in the padding."""
    positions = torch.arange(sequence.shape[1], device=sequence.device)
    return positions < lengths.to(sequence.device)[:, None]


class _Perceptron(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self._linear = nn.Linear(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self._linear(x))


class Mlp(nn.Module):
    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        shapes = itertools.pairwise([inputs, *widths])
        self._mlp = nn.Sequential(*itertools.starmap(_Perceptron, shapes))

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self._mlp(x)
        return result


def _derive_key(key: int, counter: int) -> int:
    bits = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def _mix(bits: NDArray[np.uint32]) -> NDArray[np.uint32]:
    bits = (bits ^ bits >> np.uint32(16)) * np.uint32(0x7FEB352D)
    bits = (bits ^ bits >> np.uint32(15)) * np.uint32(0x846CA68B)
    return bits ^ bits >> np.uint32(16)


class Dropout(nn.Module):
    """Draws the bits of kernels/random.h. Its input is the whole global batch, in order."""

    def __init__(self, rate: float, seed: int, name: str) -> None:
        super().__init__()
        self._rate = rate
        text = f"dropout/{name}".encode()
        self._key = _derive_key(seed, len(text))
        for letter in text:
            self._key = _derive_key(self._key, letter)

    def forward(self, x: Tensor, step: int) -> Tensor:
        if not self.training:
            return x
        step_key = _derive_key(self._key, step)
        keys = np.array([[_derive_key(step_key, row)] for row in range(len(x))], dtype=np.uint64)
        low, high = keys.astype(np.uint32), (keys >> np.uint64(32)).astype(np.uint32)
        columns = np.arange(math.prod(x.shape[1:]), dtype=np.uint32)
        bits = _mix(_mix(low + columns * np.uint32(0x9E3779B9)) ^ high)
        is_kept = torch.from_numpy(bits >= int(self._rate * 2**32)).to(x.device)
        return x * is_kept.view(x.shape) / (1 - self._rate)


class FactorizationMachine(nn.Module):
    """Its input is the fields side by side."""

    def __init__(self, width: int, elementwise: bool) -> None:
        super().__init__()
        self._width = width
        self._elementwise = elementwise

    def forward(self, x: Tensor) -> Tensor:
        fields = torch.unflatten(x, 1, (-1, self._width))
        pairs = (fields.sum(1).square() - fields.square().sum(1)) / 2
        result: Tensor = pairs if self._elementwise else pairs.sum(1, keepdim=True)
        return result


class Pool(nn.Module):
    def __init__(self, mode: str) -> None:
        super().__init__()
        self._mode = mode

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        is_taken = _is_filled(x, lengths)
        if self._mode == "last":
            is_taken = is_taken & ~_is_filled(x, lengths - 1)
        total = (x * is_taken[..., None]).sum(1)
        if self._mode == "mean":
            return total / is_taken.sum(1, keepdim=True).clamp(min=1)
        return total


class TargetAttention(nn.Module):
    def __init__(self, width: int, widths: Sequence[int], softmax: bool) -> None:
        super().__init__()
        self._softmax = softmax
        self._has_mlp = bool(widths)
        if widths:
            self.score = nn.Linear(widths[-1], 1, bias=False)
            self.mlp = Mlp(4 * width, widths)

    def forward(self, target: Tensor, x: Tensor, lengths: Tensor) -> Tensor:
        target = target[:, None].expand_as(x)
        if self._has_mlp:
            scores = self.score(self.mlp(torch.cat([target, x, target - x, target * x], 2)))[..., 0]
        else:
            scores = (target * x).sum(2) / math.sqrt(x.shape[2])
        if self._softmax:
            # An empty sequence is given one position, so that it has no NaN to pass back.
            scores = scores.masked_fill(~_is_filled(x, lengths.clamp(min=1)), -math.inf).softmax(1)
        result: Tensor = ((scores * _is_filled(x, lengths))[..., None] * x).sum(1)
        return result


class SelfAttention(nn.Module):
    """PyTorch's own attention, under the parameters' names in torch.nn.MultiheadAttention."""

    def __init__(
        self, width: int, max_length: int, heads: int, causal: bool, positions: bool, residual: bool
    ) -> None:
        super().__init__()
        self._heads, self._causal, self._residual = heads, causal, residual
        attention = nn.MultiheadAttention(width, heads)
        self.in_proj_weight = attention.in_proj_weight
        self.in_proj_bias = attention.in_proj_bias
        self.out_proj = attention.out_proj
        self.positions = nn.Parameter(0.02 * torch.randn(max_length, width)) if positions else None

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        if self.positions is not None:
            x = x + self.positions
        _, positions, width = x.shape
        is_later = torch.ones(positions, positions, dtype=torch.bool, device=x.device).triu(1)
        # The keys' bias has no gradient but rounding errors, which Adam would follow.
        for_queries, for_keys, for_values = self.in_proj_bias.chunk(3)
        by_position = x.transpose(0, 1)
        result, _ = nn.functional.multi_head_attention_forward(
            by_position,
            by_position,
            by_position,
            width,
            self._heads,
            self.in_proj_weight,
            torch.cat([for_queries, for_keys.detach(), for_values]),
            bias_k=None,
            bias_v=None,
            add_zero_attn=False,
            dropout_p=0,
            out_proj_weight=self.out_proj.weight,
            out_proj_bias=self.out_proj.bias,
            key_padding_mask=~_is_filled(x, lengths.clamp(min=1)),
            attn_mask=is_later if self._causal else None,
        )
        result = result.transpose(0, 1)
        return (x + result if self._residual else result) * _is_filled(x, lengths)[..., None]


def _mixed(scores: Tensor, experts: Sequence[Tensor]) -> Tensor:
    return (scores.softmax(1)[..., None] * torch.stack(list(experts), 1)).sum(1)


class Gate(nn.Module):
    def __init__(self, inputs: int, experts: int) -> None:
        super().__init__()
        self.gate = nn.Linear(inputs, experts)

    def forward(self, selector: Tensor, experts: Sequence[Tensor]) -> Tensor:
        return _mixed(self.gate(selector), experts)


class MixtureOfExperts(nn.Module):
    def __init__(self, inputs: int, experts: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.experts = nn.ModuleList(Mlp(inputs, widths) for _ in range(experts))
        self.gate = nn.Linear(inputs, experts)

    def forward(self, x: Tensor) -> Tensor:
        return _mixed(self.gate(x), [expert(x) for expert in self.experts])
