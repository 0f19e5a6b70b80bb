"""Keyed tables, as docs/keyed-tables.md describes them, on top of the reference's trainer."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tests.reference import cases, tensor_file
from tests.reference.job import SHARDINGS, Feature, Job, Table
from tests.reference.parity import (
    NO_SEED,
    SEEDS,
    Inputs,
    Output,
    RunJob,
    Trial,
    run_spec,
    write_inputs,
)
from tests.reference.samples import Bags, Samples
from tests.reference.trainer import Trainer

MASK_32, MASK_64 = 2**32 - 1, 2**64 - 1
# The ids that have the first rows in `init.weights`.
FIRST_IDS = (5, 0, 3)
IDS = 300
EVERY_SHARDING = cases.job_of(
    *(Feature(f"{each}_ids", Table(each, IDS, each, "mean")) for each in SHARDINGS), sparse="adam"
)


@dataclass(frozen=True)
class Keying:
    """For all tables of a job, whose `rows` then say how many distinct ids the data has."""

    capacity: int
    admit_after: int = 1
    evict: bool = True

    def applied_to(self, job: Job) -> Job:
        tables = {table: replace(table, rows=self.capacity) for table in job.tables}
        features = tuple(replace(each, table=tables[each.table]) for each in job.features)
        return replace(job, features=features)


def token_of(number: int) -> int:
    """XXH3-64 of up to three digits, for hosts without the library."""
    text = str(number).encode()
    assert len(text) <= 3
    bits = (text[0] << 16 | text[len(text) // 2] << 24 | text[-1] | len(text) << 8) ^ 0x87275A9B
    bits = (bits ^ bits >> 33) * 0xC2B2AE3D27D4EB4F & MASK_64
    bits = (bits ^ bits >> 29) * 0x165667B19E3779F9 & MASK_64
    return bits ^ bits >> 32


def tokens_key(table: Table) -> str:
    return f"keyed.state.{table.key}.tokens"


def tokens_of(ids: Iterable[int]) -> torch.Tensor:
    return torch.from_numpy(np.array([token_of(each) for each in ids], np.uint64).view(np.int64))


def _derive(key: int, counter: int) -> int:
    bits = key + (counter + 1) * 0x9E3779B97F4A7C15 & MASK_64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & MASK_64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & MASK_64
    return bits ^ bits >> 31


def _mix(bits: int) -> int:
    bits = (bits ^ bits >> 16) * 0x7FEB352D & MASK_32
    bits = (bits ^ bits >> 15) * 0x846CA68B & MASK_32
    return bits ^ bits >> 16


def seeded_row(table: Table, row: int, dim: int) -> torch.Tensor:
    """What a job with the seed 0 starts the row from."""
    key = _derive(0, len(table.name))
    for counter in (*table.name.encode(), row):
        key = _derive(key, counter)
    bits = [_mix(_mix(key + column * 0x9E3779B9 & MASK_32) ^ key >> 32) for column in range(dim)]
    steps = (np.array(bits, np.uint32).view(np.int32) >> 8).astype(np.float32)
    return torch.from_numpy(steps * np.float32(1 / math.sqrt(table.rows)) / np.float32(2**23))


@dataclass
class KeyMap:
    """It never forgets a count."""

    keying: Keying
    ids: list[int] = field(default_factory=lambda: list(FIRST_IDS))  # By row.
    last_used: dict[int, int] = field(default_factory=lambda: dict.fromkeys(FIRST_IDS, 0))
    counts: Counter[int] = field(default_factory=Counter)
    admitted: int = 0
    evicted: int = 0

    def step(self, step: int, met: list[int]) -> list[int]:
        """Returns the rows that were taken from other ids."""
        self.last_used |= dict.fromkeys(met, step)
        strangers = [each for each in met if each not in self.ids]
        self.counts.update(strangers)
        due = {each for each in strangers if self.counts[each] >= self.keying.admit_after}
        unused = range(len(self.ids), self.keying.capacity)
        idle = [each for each in self.ids if self.keying.evict and self.last_used[each] < step]
        idle.sort(key=lambda each: (self.last_used[each], token_of(each)))
        reused = sorted(self.ids.index(each) for each in idle[: max(0, len(due) - len(unused))])
        for newcomer, row in zip(sorted(due, key=token_of), [*unused, *reused], strict=False):
            self.ids[row : row + 1] = [newcomer]
            del self.counts[newcomer]
            self.admitted += 1
        self.evicted += len(reused)
        return reused

    def translate(self, bags: Bags, hidden: list[int]) -> Bags:
        rows = {each: row for row, each in enumerate(self.ids) if row not in hidden}
        found = torch.tensor([rows.get(each, -1) for each in bags.ids.tolist()], dtype=torch.int64)
        known = found >= 0
        offsets = torch.cat([torch.zeros(1, dtype=torch.int64), known.cumsum(0)])[bags.offsets]
        weights, ages = (
            None if each is None else each[known] for each in (bags.weights, bags.ages)
        )
        return Bags(offsets, found[known], weights, ages)


class KeyedTrainer(Trainer):
    def __init__(self, keying: Keying, *args: Any) -> None:
        super().__init__(*args)
        self.maps = {table: KeyMap(keying) for table in self.job.tables}
        self.unknown = 0

    def translate(self, batch: Samples, hidden: dict[Table, list[int]] | None = None) -> Samples:
        bags = {
            each.name: self.maps[each.table].translate(
                batch.bags[each.name], (hidden or {}).get(each.table, [])
            )
            for each in self.job.features
        }
        return replace(batch, bags=bags)

    def step(self, batch: Samples) -> None:
        number, parallel = len(self.losses), self.job.parallel
        reused = {}
        for table, keys in self.maps.items():
            named = [batch.bags[each.name].ids for each in self.job.features if each.table == table]
            reused[table] = keys.step(number + 1, torch.cat(named).tolist())
            for row in reused[table]:
                self._tables[table].restart_row(row, seeded_row(table, row, self.job.dim))
        is_early = parallel.pipeline == "semi_sync" and number > parallel.start_batch
        known = self.translate(batch, reused if is_early else None)
        for name, bags in batch.bags.items():
            self.unknown += len(bags.ids) - len(known.bags[name].ids)
        super().step(known)


def write_keyed_inputs(job: Job, keying: Keying, folder: Path, seed: int = 0) -> Inputs:
    inputs = write_inputs(job, folder, seed)
    initial = dict(inputs.initial)
    for table in job.tables:
        initial[table.key] = initial[table.key].repeat(keying.capacity, 1)[: keying.capacity]
    tokens = {tokens_key(table): tokens_of(FIRST_IDS) for table in job.tables}
    tensor_file.save(Path(inputs.spec["init"]["weights"]), tokens | initial)
    for feature in inputs.spec["features"]:
        if "embedding" in feature:
            keyed = {"admit_after": keying.admit_after, "evict": keying.evict}
            feature["embedding"] |= {"rows": keying.capacity, "keyed": keyed}
    return replace(inputs, initial=initial)


@dataclass(frozen=True)
class KeyedTrial(Trial):
    exact: KeyedTrainer
    tokens: dict[str, torch.Tensor]

    def problems(self) -> list[str]:
        found = super().problems()
        maps = self.exact.maps
        for table, keys in maps.items():
            if not torch.equal(self.tokens[tokens_key(table)], tokens_of(keys.ids)):
                found.append(f"table {table.name} holds other ids, or in other rows")
        expected = {
            "admitted_ids": sum(each.admitted for each in maps.values()),
            "evicted_ids": sum(each.evicted for each in maps.values()),
            "unknown_ids": self.exact.unknown,
        }
        counters = {name: int(self.output.job["counters"].get(name, 0)) for name in expected}
        if counters != expected:
            found.append(f"the counters are {counters}, not {expected}")
        return found


def keyed_trial_of(job: Job, keying: Keying, inputs: Inputs, output: Output) -> KeyedTrial:
    job = keying.applied_to(job)
    tokens = {tokens_key(table): output.weights.pop(tokens_key(table)) for table in job.tables}
    plan = (output.column_slices(job), output.replica_ranks)
    exact, rounded = (
        KeyedTrainer(keying, job, inputs.initial, dtype, *plan)
        for dtype in (torch.float64, torch.float32)
    )
    for trainer in (exact, rounded):
        trainer.train(inputs.samples)
    return KeyedTrial(job, inputs, output, exact, rounded, tokens)


def run_keyed_trial(job: Job, keying: Keying, folder: Path, run: RunJob) -> KeyedTrial:
    """Seeds are chosen as in `run_trial`."""
    for seed in SEEDS:
        inputs = write_keyed_inputs(job, keying, folder / f"seed-{seed}", seed)
        output = run_spec(inputs.spec, folder / f"seed-{seed}", run)
        trial = keyed_trial_of(job, keying, inputs, output)
        if trial.is_clear_of_kinks:
            return trial
    raise RuntimeError(NO_SEED)
