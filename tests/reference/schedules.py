"""Learning-rate schedules, put together from torch.optim's own schedulers."""

import math
from functools import cache

import torch
from torch.optim import lr_scheduler

from tests.reference.job import Job, Optimizer, Schedule


def _decay(schedule: Schedule, steps: int) -> list[float]:
    final = schedule.final_factor or 0.0
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler: lr_scheduler.LRScheduler
    if schedule.decay == "linear":
        scheduler = lr_scheduler.LinearLR(optimizer, 1.0, final, total_iters=steps)
    elif schedule.decay == "cosine":
        scheduler = lr_scheduler.CosineAnnealingLR(optimizer, T_max=steps, eta_min=final)
    else:
        scheduler = lr_scheduler.ExponentialLR(optimizer, gamma=final ** (1 / steps))
    factors = []
    for _ in range(steps):
        factors.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return factors


@cache
def _factors(schedule: Schedule, last_step: int) -> list[float]:
    warmup = schedule.warmup_steps or 0
    factors = [step / warmup for step in range(1, warmup + 1)]
    if schedule.decay is None:
        return factors + [1.0] * last_step
    start = schedule.decay_start or warmup
    final = schedule.final_factor or 0.0
    factors += [1.0] * (start - warmup)
    if schedule.decay == "inverse_sqrt":
        later = range(start + 1, last_step + 1)
        return factors + [max(final, math.sqrt(max(start, 1) / step)) for step in later]
    end = schedule.decay_end or last_step
    return factors + _decay(schedule, max(end - start, 1)) + [final] * last_step


def factor(job: Job, optimizer: Optimizer, step: int) -> float:
    """On the optimizer's rate at the job's `step`, which counts from 1."""
    schedule = optimizer.schedule or job.schedule
    return _factors(schedule, max(job.steps, step))[step - 1] if schedule else 1.0
