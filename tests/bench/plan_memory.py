"""Compares the planner's peak memory with the workers' measured peak, on the CPU workloads.

./dev exec env TESSERA_BIN="$(./dev build)" python -m tests.bench.plan_memory
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from tests.bench import inputs, sides
from tests.bench.processes import Command, run_together
from tests.bench.workloads import OPTIMIZERS, WORKLOADS
from tests.e2e.cluster import program

MIB = 1 << 20
TOLERANCE = 0.15
TIMEOUT = 1800
CPU_WORKLOADS = [name for name, workload in WORKLOADS.items() if not workload.needs_gpu]


def compare(spec: dict[str, Any], flags: list[str], folder: Path) -> list[tuple[float, int]]:
    """The predicted and the measured bytes of each worker, smallest first."""
    with tempfile.TemporaryDirectory(dir=folder) as name:
        path = Path(name) / "job.json"
        path.write_text(json.dumps(spec))
        shared = [str(path), "--device=cpu", *flags]
        report = json.loads(subprocess.check_output([program(), "plan", *shared, "--json"]))
        command = Command([program(), "train", *shared, f"--out={name}/out"])
        peaks = run_together([command], Path(name) / "log", TIMEOUT).named("tessera-worker")
    places = [place["host_bytes"]["total"] for place in report["forecast"]["places"]]
    return list(zip(sorted(places * len(report["plan"]["replicas"])), sorted(peaks), strict=True))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=CPU_WORKLOADS, default=CPU_WORKLOADS)
    parser.add_argument("--optimizers", nargs="+", choices=OPTIMIZERS, default=OPTIMIZERS)
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--steps", type=int, help="default: the workload's own")
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    overrides = [f"--set={override}" for override in arguments.set]
    worst = 0.0
    print("| Workload | Optimizer | Workers | Predicted, MiB | Measured, MiB | Worst error |")
    print("|---|---|---|---|---|---|")
    for name in arguments.workloads:
        workload = replace(WORKLOADS[name], steps=arguments.steps or WORKLOADS[name].steps)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            weighted = inputs.weighted_features(program(), workload, folder)
            data = inputs.synthesize(program(), workload, folder, "parquet")
            for optimizer, workers in itertools.product(arguments.optimizers, arguments.workers):
                spec = sides.tessera_spec(workload.job(optimizer, weighted), data, weights=None)
                pairs = compare(spec, [f"--workers={workers}", *overrides], folder)
                error = max((predicted / measured - 1 for predicted, measured in pairs), key=abs)
                worst = max(worst, abs(error))
                sizes = (", ".join(f"{pair[side] / MIB:.0f}" for pair in pairs) for side in (0, 1))
                cells = (f"`{name}`", optimizer, str(workers), *sizes, f"{error:+.1%}")
                print(f"| {' | '.join(cells)} |", flush=True)
    if worst > TOLERANCE:
        sides.log(f"a prediction is off by {worst:.1%}, and the limit is {TOLERANCE:.0%}")
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
