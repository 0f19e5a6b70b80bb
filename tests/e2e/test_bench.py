"""The benchmark runs, and refuses an unfair race. Nothing here judges speed."""

import json
import sys
from pathlib import Path

import pytest

from tests.bench.race import Race, Side, Spread, judge
from tests.bench.sides import Run
from tests.e2e.cluster import Process

ROOT = Path(__file__).resolve().parents[2]


def test_a_small_race_ends_at_one_loss_and_cleans_up(tmp_path):
    scratch, figures = tmp_path / "scratch", tmp_path / "figures.json"
    scratch.mkdir()
    sizes = ["--workload=small-batch", "--max-rows=500", "--steps=8", "--rounds=2", "--workers=2"]
    command = [sys.executable, "-m", "tests.bench", "--optimizer=adagrad", f"--json={figures}"]
    environment = {"TMPDIR": str(scratch), "TESSERA_PEER_PYTHON": sys.executable}
    with Process([*command, *sizes], env=environment, cwd=ROOT) as bench:
        assert bench.wait() == 0, bench.stdout + bench.stderr
        assert "torchrec  not installed" in bench.stdout
    (race,) = json.loads(figures.read_text())["results"]
    (first, second), (theirs,) = (race["sides"][name]["runs"] for name in ("tessera", "pytorch"))
    assert first["final_loss"] == second["final_loss"]
    assert first["final_loss"] == pytest.approx(theirs["final_loss"], rel=1e-5)
    assert len(first["peak_bytes"]) == 2
    assert not list(scratch.glob("tessera*"))


def test_a_small_checkpoint_benchmark_measures_everything_and_cleans_up(tmp_path):
    scratch, figures = tmp_path / "scratch", tmp_path / "figures.json"
    scratch.mkdir()
    options = ["--gigabytes=0.03", "--rounds=1", f"--folder={scratch}", f"--json={figures}"]
    with Process([sys.executable, "-m", "tests.bench.checkpoint", *options], cwd=ROOT) as bench:
        assert bench.wait() == 0, bench.stdout + bench.stderr
    report = json.loads(figures.read_text())
    (result,) = report["rounds"]
    assert report["changed_share"] == pytest.approx(0.01, rel=0.15)
    for name in ("first", "later", "at_stop"):
        assert result[name]["bytes"] == pytest.approx(30e6, rel=0.01)
    for name in ("first", "later"):
        assert 0 < result[name]["pause_seconds"] <= result[name]["seconds"]
    # At a stop, the job also waits while older checkpoints are removed.
    assert 0 < result["at_stop"]["seconds"] <= result["at_stop"]["pause_seconds"]
    assert 0.01 < result["increment"]["bytes"] / 30e6 < 0.03
    assert result["restore_seconds"] > 0
    assert not list(scratch.iterdir())


def test_sharded_dense_memory_falls_with_a_second_worker():
    """The layers' weights, gradients and Adam's state take 192 MiB."""
    options = ["--width=1024", "--layers=12", "--workers", "2"]
    with Process([sys.executable, "-m", "tests.bench.dense_memory", *options], cwd=ROOT) as bench:
        assert bench.wait() == 0, bench.stdout + bench.stderr
        _, replicated, sharded = map(int, bench.stdout.splitlines()[-1].strip("| ").split(" | "))
    assert sharded < replicated - 48


def judged(peer_runs, allowed_bytes=100):
    ours = [Run(seconds, 0.5, [40, 50]) for seconds in (1, 2, 4)]
    sides = {"tessera": Side("", ours), "torchrec": Side("", peer_runs)}
    race = Race("workload", "adagrad", 1, 2, allowed_bytes, sides)
    judge(race, loss_tolerance=1e-3)
    return race


def test_ratios_pair_the_runs_of_one_round():
    race = judged([Run(seconds, 0.5, [1]) for seconds in (3, 10, 8)])
    assert race.sides["torchrec"].ratio == Spread(median=3, low=2, high=5)
    assert race.problems == []


@pytest.mark.parametrize(
    ("peer_runs", "allowed_bytes", "problem"),
    [
        ([Run(1, 0.501, [1])], 100, "torchrec ended at loss 0.501"),
        ([Run(1, float("nan"), [1])], 100, "torchrec ended at loss nan"),
        ([], 100, "ran in no configuration"),
        ([Run(1, 0.5, [1])], 89, "over its bound"),
    ],
)
def test_problems_are_reported(peer_runs, allowed_bytes, problem):
    (reported,) = judged(peer_runs, allowed_bytes).problems
    assert problem in reported
