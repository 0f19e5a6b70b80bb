"""What a job's Chrome trace shows of its pipeline."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import combinations, pairwise

import pytest

from tests.e2e.cluster import Cluster
from tests.reference.cases import every_sharding, scheduled
from tests.reference.parity import write_inputs

WORKERS, TRACED = 2, 16
STAGES = ["exchange ids", "look up", "dense", "return gradients", "all-reduce", "update dense"]
SIDE_STAGES = ["sort ids", "update tables"]
# Times are written in tenths of a microsecond, and an end is the sum of two.
ROUNDING = 0.2
# Steps are long enough for a trace to be worth reading.
JOB = replace(every_sharding(), top=(512, 512, 1), batch_size=512, samples=2048, steps=TRACED + 2)


@dataclass(frozen=True)
class Span:
    begin: float
    end: float

    def precedes(self, other):
        return self.end <= other.begin + ROUNDING

    def overlap(self, other):
        return max(0, min(self.end, other.end) - max(self.begin, other.begin))


class Batch:
    """A stage can run in parts, as when some tables are looked up earlier than others."""

    def __init__(self, events):
        self.parts = defaultdict(list)
        for event in sorted(events, key=lambda event: event["ts"]):
            assert event["dur"] >= 0
            self.parts[event["name"]].append(Span(event["ts"], event["ts"] + event["dur"]))
        assert self.parts.keys() >= {*STAGES, *SIDE_STAGES}
        (self.exchange,) = self.parts["exchange ids"]
        self.step = Span(self.parts["look up"][-1].begin, self.whole("update dense").end)

    def whole(self, stage):
        return Span(self.parts[stage][0].begin, self.parts[stage][-1].end)


def read_trace(path, rank):
    events = json.loads(path.read_text())["traceEvents"]
    complete = [event for event in events if event["ph"] == "X"]
    named_tracks = {event["tid"] for event in events if event["name"] == "thread_name"}
    assert {event["tid"] for event in complete} <= named_tracks
    assert {event["pid"] for event in events} == {rank}
    assert {event["args"]["batch"] for event in complete} == set(range(TRACED))
    batches = [Batch(e for e in complete if e["args"]["batch"] == n) for n in range(TRACED)]
    for batch in batches:
        for earlier, later in [*pairwise(STAGES), SIDE_STAGES]:
            assert batch.whole(earlier).precedes(batch.whole(later)), (earlier, later)
    return batches


@pytest.fixture(scope="module")
def pool():
    with Cluster() as cluster:
        cluster.add_launcher(WORKERS)
        yield cluster


@pytest.fixture
def traced(pool, tmp_path):
    """Runs the job under a pipeline, and returns each rank's pairs of consecutive batches."""

    def run(pipeline):
        spec = write_inputs(scheduled(JOB, pipeline=pipeline), tmp_path).spec
        pool.submit(spec, WORKERS, tmp_path / "out", overrides=[f"train.trace_steps={TRACED}"])
        files = [tmp_path / "out" / f"trace-rank-{rank}.json" for rank in range(WORKERS)]
        ranks = [read_trace(path, rank) for rank, path in enumerate(files)]
        pairs = [pair for batches in ranks for pair in pairwise(batches)]
        early = sum(later.exchange.begin < batch.step.end for batch, later in pairs)
        hidden = sum(
            later.exchange.overlap(batch.step)
            for batches in ranks
            for batch, later in combinations(batches, 2)
        )
        total = sum(later.exchange.end - later.exchange.begin for _, later in pairs)
        print(
            f"{pipeline}: {early} of {len(pairs)} id exchanges began before the batch before had "
            f"ended, and {hidden / total:.0%} of their time lay within earlier steps"
        )
        return pairs

    return run


def test_under_base_ids_wait_for_the_batch_before(traced):
    for batch, later in traced("base"):
        assert batch.step.precedes(later.exchange)


def test_under_sparse_dist_ids_travel_during_the_batch_before(traced):
    """Nothing in a step waits for the next batch's ids, so a busy host may delay some of them."""
    pairs = traced("sparse_dist")
    assert any(later.exchange.overlap(batch.step) > ROUNDING for batch, later in pairs)
    for batch, later in pairs:
        assert batch.step.precedes(later.whole("look up"))


def test_under_semi_sync_ids_and_lookup_precede_the_update_before(traced):
    for batch, later in traced("semi_sync"):
        assert later.exchange.precedes(batch.whole("update tables"))
        assert later.parts["look up"][0].precedes(batch.whole("update tables"))
