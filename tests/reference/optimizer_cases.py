"""Jobs with every optimizer and setting, for the end-to-end tests and the GPU bundle's check."""

from collections.abc import Sequence
from dataclasses import replace

from tests.reference import cases
from tests.reference.job import SHARDINGS, Feature, Job, Optimizer, Schedule, Table

_ADAM = cases.SPARSE_OPTIMIZERS["adam"]
KINDS = cases.SPARSE_OPTIMIZERS | {
    "partial_rowwise_adam": replace(_ADAM, kind="partial_rowwise_adam"),
    "lamb": replace(_ADAM, kind="lamb"),
    "partial_rowwise_lamb": replace(_ADAM, kind="partial_rowwise_lamb"),
}
SCHEDULES = (
    Schedule(warmup_steps=6),
    Schedule(decay="linear"),
    Schedule(warmup_steps=3, decay="cosine", final_factor=0.1),
    Schedule(warmup_steps=2, decay="linear", decay_start=5, decay_end=12, final_factor=0.3),
    Schedule(decay="exponential", decay_end=15, final_factor=0.2),
    Schedule(warmup_steps=4, decay="inverse_sqrt", final_factor=0.5),
    Schedule(decay="cosine", decay_start=4, decay_end=40),
)
# Each limit cuts some of these jobs' gradients, and leaves others.
TABLE_CLIP, DENSE_CLIP, DENSE_NORM = 0.003, 0.05, 0.25


def with_table_optimizers(optimizers: Sequence[Optimizer], shift: int = 0) -> Job:
    """The first is `optimizer.sparse`. The tables take the shardings in turn, from `shift` on."""
    features = []
    for index, optimizer in enumerate(optimizers):
        sharding = SHARDINGS[(index + shift) % len(SHARDINGS)]
        own = optimizer if index > 0 else None
        table = Table(f"{optimizer.kind}_{index}", 23 + 3 * index, sharding, optimizer=own)
        features.append(Feature(f"ids_{index}", table))
    return Job(tuple(features), optimizers[0], cases.DENSE_OPTIMIZERS["sgd"])


def every_kind(shift: int = 0) -> Job:
    return with_table_optimizers(list(KINDS.values()), shift)


def regularized(mode: str | None, dense: str = "adam", shift: int = 0) -> Job:
    """Every kind, with weight decay and clipping, and under one schedule."""

    def decayed(optimizer: Optimizer, clip_value: float) -> Optimizer:
        return replace(optimizer, weight_decay=0.02, weight_decay_mode=mode, clip_value=clip_value)

    job = with_table_optimizers([decayed(each, TABLE_CLIP) for each in KINDS.values()], shift)
    clipped = replace(decayed(cases.DENSE_OPTIMIZERS[dense], DENSE_CLIP), clip_norm=DENSE_NORM)
    schedule = Schedule(warmup_steps=3, decay="cosine", decay_end=20, final_factor=0.2)
    return replace(job, dense=clipped, schedule=schedule)


def every_schedule() -> Job:
    """Each table has its own, and only the dense layers follow the job's."""
    job = with_table_optimizers([replace(KINDS["adam"], schedule=each) for each in SCHEDULES])
    return replace(job, schedule=Schedule(warmup_steps=5, decay="linear", final_factor=0.5))
