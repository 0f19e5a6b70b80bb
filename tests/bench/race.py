"""One race: the sides take turns at one job, and their runs are set against each other."""

import statistics
from collections.abc import Collection
from dataclasses import dataclass, field

from tests.bench import sides
from tests.bench.inputs import Inputs
from tests.bench.memory import allowed_bytes
from tests.bench.processes import RunError
from tests.bench.sides import PeerConfiguration, Run, Setup
from tests.reference.job import Job

# Relative. Under bf16 the sides round in different places.
LOSS_TOLERANCE = {"fp32": 1e-3, "bf16": 2e-2}


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @staticmethod
    def of(values: list[float]) -> "Spread":
        return Spread(statistics.median(values), min(values), max(values))


@dataclass
class Side:
    configuration: str
    runs: list[Run] = field(default_factory=list)
    # This side's time over Tessera's in the same round.
    ratio: Spread | None = None
    # Each configuration's seconds for a step in the first round, or why it did not run.
    tried: dict[str, float | str] = field(default_factory=dict)

    @property
    def step_seconds(self) -> float:
        return statistics.median(run.step_seconds for run in self.runs)

    @property
    def peak_bytes(self) -> list[int]:
        return max((run.peak_bytes for run in self.runs), key=sum)


@dataclass
class Race:
    workload: str
    optimizer: str
    batch_size: int
    steps: int
    # For all of Tessera's workers together. Tables on a GPU are outside what is measured.
    allowed_bytes: int | None
    sides: dict[str, Side]
    problems: list[str] = field(default_factory=list)


def _announce(side: str, configuration: object, run: Run) -> Run:
    sides.log(f"  {side} ({configuration}): {run.step_seconds * 1e3:.2f} ms a step")
    return run


def _fastest(
    setup: Setup, job: Job, inputs: Inputs, side: Side, choices: list[PeerConfiguration]
) -> PeerConfiguration | None:
    """Runs each choice once. The fastest one's run counts as the side's first."""
    runs = {}
    for choice in choices:
        try:
            runs[choice] = _announce(
                choice.side, choice, sides.run_peer(setup, job, inputs, choice)
            )
            side.tried[str(choice)] = runs[choice].step_seconds
        except RunError as error:
            sides.log(f"  {choice.side} ({choice}) failed with {error}")
            side.tried[str(choice)] = str(error)
    if not runs:
        return None
    best = min(runs, key=lambda choice: runs[choice].step_seconds)
    side.configuration = str(best)
    side.runs.append(runs[best])
    return best


def judge(race: Race, loss_tolerance: float) -> None:
    """Fills in the ratios, and whatever makes the race unfair or breaks the memory bound."""
    ours = race.sides["tessera"]
    expected = ours.runs[0].final_loss
    for name, side in race.sides.items():
        if not side.runs:
            race.problems.append(f"{name} is installed, but ran in no configuration")
            continue
        pairs = zip(side.runs, ours.runs, strict=False)
        side.ratio = Spread.of([theirs.step_seconds / own.step_seconds for theirs, own in pairs])
        for loss in {run.final_loss for run in side.runs}:
            if not abs(loss - expected) <= loss_tolerance * expected:
                race.problems.append(f"{name} ended at loss {loss:.6f}, tessera at {expected:.6f}")
    if race.allowed_bytes is not None and sum(ours.peak_bytes) > race.allowed_bytes:
        race.problems.append("tessera's peak memory is over its bound")


def run_race(
    setup: Setup,
    workload: str,
    job: Job,
    inputs: Inputs,
    peers: Collection[str],
    rounds: dict[str, int],
) -> Race:
    ours = Side(f"{setup.workers} worker{'s' * (setup.workers > 1)}")
    bound = allowed_bytes(job, setup.workers) if setup.device == "cpu" else None
    race = Race(workload, job.sparse.kind, job.batch_size, job.steps, bound, {"tessera": ours})
    race.sides |= {peer: Side("failed") for peer in peers}
    choices = {
        "torchrec": sides.torchrec_configurations(setup),
        "pytorch": [PeerConfiguration("pytorch")],
    }
    chosen: dict[str, PeerConfiguration | None] = {}
    spec = sides.tessera_spec(job, inputs.data, inputs.weights)

    for round_number in range(rounds["tessera"]):
        sides.log(f"{workload}, {job.sparse.kind}, round {round_number + 1}")
        ours.runs.append(_announce("tessera", ours.configuration, sides.run_tessera(setup, spec)))
        for peer in peers:
            side = race.sides[peer]
            if round_number == 0:
                chosen[peer] = _fastest(setup, job, inputs, side, choices[peer])
            elif (choice := chosen[peer]) and round_number < rounds[peer]:
                side.runs.append(
                    _announce(peer, choice, sides.run_peer(setup, job, inputs, choice))
                )
    judge(race, LOSS_TOLERANCE[job.dense_precision])
    return race
