"""The optimizers: torch.optim's for dense layers, and FBGEMM's formulas for tables."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tests.reference import schedules
from tests.reference.job import Job, Optimizer

TABLE_DEFAULTS = {"lr": 0.01, "eps": 1e-8, "beta1": 0.9, "beta2": 0.999}
WITH_MOMENTS = ("adam", "partial_rowwise_adam", "lamb", "partial_rowwise_lamb")


def _decays(spec: Optimizer) -> tuple[float, float]:
    """The L2 and the decoupled weight decay."""
    mode = spec.weight_decay_mode or ("decoupled" if spec.kind in WITH_MOMENTS else "l2")
    decay = spec.weight_decay or 0.0
    return (decay, 0.0) if mode == "l2" else (0.0, decay)


def _dense_lr(spec: Optimizer) -> float:
    return spec.lr or (0.001 if spec.kind == "adam" else 0.01)


def dense_optimizer(spec: Optimizer, parameters: list[Tensor]) -> torch.optim.Optimizer:
    l2, decoupled = _decays(spec)
    lr = _dense_lr(spec)
    match spec.kind:
        case "sgd":
            return torch.optim.SGD(parameters, lr=lr, weight_decay=l2)
        case "adagrad":
            return torch.optim.Adagrad(parameters, lr=lr, eps=spec.eps or 1e-10, weight_decay=l2)
        case "adam":
            adam = torch.optim.AdamW if decoupled else torch.optim.Adam
            betas = (spec.beta1 or 0.9, spec.beta2 or 0.999)
            return adam(parameters, lr, betas, spec.eps or 1e-8, weight_decay=l2 or decoupled)
    raise ValueError(f"{spec.kind} is not a dense optimizer")


def step_dense(optimizer: torch.optim.Optimizer, job: Job, step: int) -> None:
    """Clips, and steps at the rate of the job's `step`, which counts from 1."""
    spec, (group,) = job.dense, optimizer.param_groups
    parameters = [each for each in group["params"] if each.grad is not None]
    if not parameters:
        return
    if spec.clip_norm:
        torch.nn.utils.clip_grad_norm_(parameters, spec.clip_norm)
    if spec.clip_value:
        torch.nn.utils.clip_grad_value_(parameters, spec.clip_value)
    group["lr"] = _dense_lr(spec) * schedules.factor(job, spec, step)
    _, decoupled = _decays(spec)
    if decoupled and spec.kind != "adam":  # torch.optim has it only in AdamW.
        for parameter in parameters:
            parameter.detach().mul_(1 - group["lr"] * decoupled)
    optimizer.step()


class SliceUpdate:
    """One tile's columns of a table. Only the batch's rows and their state change.

    torch.optim.SparseAdam would add eps in another place.
    """

    def __init__(self, weights: Tensor, spec: Optimizer, moment_scale: float) -> None:
        self.weights = weights
        self.spec = spec
        self.settings: dict[str, Any] = TABLE_DEFAULTS | spec.settings()
        self.moment_scale = moment_scale
        squares = weights.new_zeros(len(weights), 1 if "rowwise" in spec.kind else weights.shape[1])
        self.state = {} if spec.kind == "sgd" else {"sum": squares}
        if spec.kind in WITH_MOMENTS:
            self.state = {"exp_avg": torch.zeros_like(weights), "exp_avg_sq": squares}

    def __call__(self, rows: Tensor, gradient: Tensor, factor: float, count: int) -> None:
        weights, (l2, decoupled) = self.weights[rows], _decays(self.spec)
        if self.spec.clip_value:
            gradient = gradient.clamp(-self.spec.clip_value, self.spec.clip_value)
        direction = self._direction(rows, gradient + l2 * weights, count) + decoupled * weights
        if "lamb" in self.spec.kind:
            length, step = (each.norm(dim=1, keepdim=True) for each in (weights, direction))
            direction = direction * torch.where((length > 0) & (step > 0), length / step, 1)
        self.weights[rows] = weights - self.settings["lr"] * factor * direction

    def _direction(self, rows: Tensor, gradient: Tensor, count: int) -> Tensor:
        if self.spec.kind == "sgd":
            return gradient
        eps, beta1, beta2 = (self.settings[name] for name in ("eps", "beta1", "beta2"))
        square = gradient.square()
        if "rowwise" in self.spec.kind:
            square = square.mean(dim=1, keepdim=True)
        if "sum" in self.state:
            self.state["sum"][rows] += square
            return gradient.div((self.state["sum"][rows] / self.moment_scale).sqrt() + eps)
        first, second = self.state["exp_avg"], self.state["exp_avg_sq"]
        first[rows] = beta1 * first[rows] + (1 - beta1) * gradient
        second[rows] = beta2 * second[rows] + (1 - beta2) * square
        root = (second[rows] / (1 - beta2**count)).sqrt()
        return first[rows].div(1 - beta1**count).div(root + eps)


class TableUpdate:
    """Each slice of columns has row-wise state and norms of its own."""

    def __init__(
        self, spec: Optimizer, table: Tensor, slices: Sequence[range], moment_scale: float = 1
    ) -> None:
        self.table = table
        self.counts_steps = spec.kind in WITH_MOMENTS
        self.count = 0
        self.columns = [slice(each.start, each.stop) for each in slices]
        self.slices = [SliceUpdate(table[:, each], spec, moment_scale) for each in self.columns]
        # What a sync averages along with the weights.
        self.state = [state for each in self.slices for state in each.state.values()]

    def __call__(self, rows: Tensor, gradient: Tensor, factor: float) -> None:
        """`rows` are the distinct ones that the batch named, and `factor` is the schedule's."""
        self.count += 1
        for columns, update in zip(self.columns, self.slices, strict=True):
            update(rows, gradient[rows, columns], factor, self.count)

    def save(self) -> dict[str, Tensor]:
        """The state under PyTorch's names, each in the table's shape, and Adam's `step`."""
        saved = {name: torch.empty_like(self.table) for name in self.slices[0].state}
        for columns, update in zip(self.columns, self.slices, strict=True):
            for name, state in update.state.items():
                saved[name][:, columns] = state
        return saved | ({"step": self.table.new_tensor(self.count)} if self.counts_steps else {})

    def load(self, saved: dict[str, Tensor]) -> None:
        """Takes what `save` gave, whatever slices of columns it had."""
        self.count = int(saved.get("step", 0))
        for columns, update in zip(self.columns, self.slices, strict=True):
            for name, state in update.state.items():
                values = saved[name][:, columns]
                state.copy_(values.mean(dim=1, keepdim=True) if state.shape[1] == 1 else values)
