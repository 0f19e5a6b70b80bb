"""The optimizers: torch.optim's where it has them, FBGEMM's formulas otherwise."""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from tests.reference.job import Optimizer

TABLE_DEFAULTS = {"lr": 0.01, "eps": 1e-8, "beta1": 0.9, "beta2": 0.999}


class TableUpdate(Protocol):
    @property
    def state(self) -> list[Tensor]:
        """What a sync averages along with the weights."""

    def __call__(self, rows: Tensor) -> None:
        """Applies a table's `.grad`, given the distinct rows that the batch named."""

    def save(self) -> dict[str, Tensor]:
        """The state under PyTorch's names, each in the table's shape, and Adam's `step`."""

    def load(self, saved: dict[str, Tensor]) -> None:
        """Takes what `save` gave, whatever slices of columns it had."""


def dense_optimizer(spec: Optimizer, parameters: list[Tensor]) -> torch.optim.Optimizer:
    lr = spec.lr or (0.001 if spec.kind == "adam" else 0.01)
    match spec.kind:
        case "sgd":
            return torch.optim.SGD(parameters, lr=lr)
        case "adagrad":
            return torch.optim.Adagrad(parameters, lr=lr, eps=spec.eps or 1e-10)
        case "adam":
            betas = (spec.beta1 or 0.9, spec.beta2 or 0.999)
            return torch.optim.Adam(parameters, lr=lr, eps=spec.eps or 1e-8, betas=betas)
    raise ValueError(f"{spec.kind} is not a dense optimizer")


class WholeTable:
    """Under SGD and Adagrad, a row without a gradient stays as it is anyway."""

    def __init__(self, table: Tensor, spec: Optimizer) -> None:
        self.optimizer = dense_optimizer(spec, [table])
        self.state = [self.optimizer.state[table]["sum"]] if spec.kind == "adagrad" else []

    def __call__(self, rows: Tensor) -> None:
        self.optimizer.step()

    def save(self) -> dict[str, Tensor]:
        return {"sum": self.state[0]} if self.state else {}

    def load(self, saved: dict[str, Tensor]) -> None:
        for sums in self.state:
            sums.copy_(saved["sum"])


class RowwiseAdagrad:
    """One accumulator for each row of each slice of columns."""

    def __init__(self, table: Tensor, settings: dict[str, float], slices: Sequence[range]) -> None:
        self.table = table
        self.settings = settings
        self.sums = {columns: table.new_zeros(len(table), 1) for columns in slices}
        self.state = list(self.sums.values())

    def __call__(self, rows: Tensor) -> None:
        assert self.table.grad is not None
        for columns, sums in self.sums.items():
            part = (rows, slice(columns.start, columns.stop))
            gradient = self.table.grad[part]
            sums[rows] += gradient.square().mean(dim=1, keepdim=True)
            rate = self.settings["lr"] / (sums[rows].sqrt() + self.settings["eps"])
            self.table[part] -= rate * gradient

    def save(self) -> dict[str, Tensor]:
        spread = torch.empty_like(self.table)
        for columns, sums in self.sums.items():
            spread[:, columns] = sums
        return {"sum": spread}

    def load(self, saved: dict[str, Tensor]) -> None:
        for columns, sums in self.sums.items():
            sums.copy_(saved["sum"][:, columns].mean(dim=1, keepdim=True))


class LazyAdam:
    """Adam on the batch's rows only. torch.optim.SparseAdam adds eps in another place."""

    def __init__(self, table: Tensor, settings: dict[str, float]) -> None:
        self.table = table
        self.settings = settings
        self.first = torch.zeros_like(table)
        self.second = torch.zeros_like(table)
        self.state = [self.first, self.second]
        self.step = 0

    def __call__(self, rows: Tensor) -> None:
        assert self.table.grad is not None
        self.step += 1
        beta1, beta2 = self.settings["beta1"], self.settings["beta2"]
        gradient = self.table.grad[rows]
        self.first[rows] = beta1 * self.first[rows] + (1 - beta1) * gradient
        self.second[rows] = beta2 * self.second[rows] + (1 - beta2) * gradient.square()
        first = self.first[rows] / (1 - beta1**self.step)
        second = self.second[rows] / (1 - beta2**self.step)
        self.table[rows] -= self.settings["lr"] * first / (second.sqrt() + self.settings["eps"])

    def save(self) -> dict[str, Tensor]:
        step = self.table.new_tensor(self.step)
        return {"exp_avg": self.first, "exp_avg_sq": self.second, "step": step}

    def load(self, saved: dict[str, Tensor]) -> None:
        self.first.copy_(saved["exp_avg"])
        self.second.copy_(saved["exp_avg_sq"])
        self.step = int(saved["step"])


def table_update(
    spec: Optimizer, table: Tensor, slices: Sequence[range], moment_scale: float = 1
) -> TableUpdate:
    settings = TABLE_DEFAULTS | spec.settings()
    # lr / (sqrt(sum / c) + eps) is plain Adagrad's rate, with lr and eps both times sqrt(c).
    settings |= {name: settings[name] * math.sqrt(moment_scale) for name in ("lr", "eps")}
    if spec.kind == "rowwise_adagrad":
        return RowwiseAdagrad(table, settings, slices)
    if spec.kind == "adam":
        return LazyAdam(table, settings)
    return WholeTable(table, Optimizer(spec.kind, settings["lr"], settings["eps"]))
