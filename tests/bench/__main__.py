"""Races Tessera against TorchRec, the peer, and plain PyTorch, a reference.

All sides get the same cores, precision, optimizer, initial weights and batches, take turns, and
must end at the same loss. The first quarter of the steps is warm-up. Tessera runs through
`tessera train` and reads Parquet as it goes; the others get batches built beforehand, which their
peak memory includes. TorchRec runs in the fastest of the configurations tried in the first round.
The exit code is 1 if a loss differs or memory is over its bound; speed never decides it.

--sync times the syncs of two replicas of one worker, by default on one-hot under rowwise_adagrad:
as the workload is, with smaller tables, and with more rows touched. It sets them against the
fastest of several ways to average all weights and state over Gloo.

--moment-scaling trains job files that use an Adagrad with 1, 2 and 4 replicas of one worker.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tests.bench import inputs, report, sides, sync
from tests.bench.memory import Growth, measure_growth, steps_to_fill_buffers
from tests.bench.moment_scaling import study_moment_scaling
from tests.bench.processes import RunError
from tests.bench.race import Race, run_race
from tests.bench.workloads import OPTIMIZERS, WORKLOADS, Workload

PEERS = {"torchrec": "torchrec", "pytorch": "torch"}
# A GPU's steps are short, so it takes more of them.
GPU_STEP_FACTOR = 3


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "./dev bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--workload", nargs="+", choices=[*WORKLOADS, "all"], help="default: multi-hot")
    add("--optimizer", nargs="+", choices=OPTIMIZERS, help="default: all that the workload has")
    add("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    add("--workers", type=positive, default=1, help="Tessera's workers (default: 1)")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--rounds", type=positive, default=3, help="turns that the sides take (default: 3)")
    add("--pytorch-rounds", type=positive, default=1, help="of these, plain PyTorch's (default: 1)")
    add("--steps", type=positive, help="steps in a run, warm-up included")
    add("--max-rows", type=positive, help="shrink larger tables to this, for a quick look")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--memory-growth", action="store_true", help="no race: memory with 1x and 10x the data")
    mode("--sync", action="store_true", help="no race: the time that replicas take to sync")
    mode("--moment-scaling", nargs="+", type=Path, metavar="JOB", help="no race: its effect on AUC")
    add("--seeds", type=positive, default=3, help="for --moment-scaling (default: 3)")
    add("--timeout", type=positive, default=1800, help="seconds for one run (default: 1800)")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    arguments = parser.parse_args()

    on_gpu = arguments.device == "cuda"
    if on_gpu and (arguments.sync or arguments.moment_scaling):
        parser.error("--sync and --moment-scaling run on the CPU")
    arguments.workload = arguments.workload or ["one-hot" if arguments.sync else "multi-hot"]
    if arguments.sync:
        arguments.optimizer = arguments.optimizer or ["rowwise_adagrad"]
    runnable = [name for name, each in WORKLOADS.items() if on_gpu or not each.needs_gpu]
    if "all" in arguments.workload:
        arguments.workload = runnable
    for name in set(arguments.workload) - set(runnable):
        parser.error(f"{name} needs --device cuda")
    if arguments.steps == 1:
        parser.error("--steps must be at least 2, as one is warm-up")
    if "TESSERA_BIN" not in os.environ:
        parser.error("TESSERA_BIN must name the folder that holds tessera; ./dev bench sets it")
    return arguments


def sized(workload: Workload, arguments: argparse.Namespace) -> Workload:
    steps = workload.steps
    if arguments.memory_growth:
        steps = steps_to_fill_buffers(workload)
    elif arguments.sync:
        steps = sync.STEPS
    elif arguments.device == "cuda":
        steps *= GPU_STEP_FACTOR
    workload = replace(
        workload.capped(arguments.max_rows or max(workload.rows)),
        steps=arguments.steps or steps,
        optimizers=tuple(arguments.optimizer or workload.optimizers),
    )
    if workload.needs_gpu:
        return replace(workload, batch_size=workload.batch_size * arguments.workers)
    return workload


def race_all(
    setup: sides.Setup, workload: Workload, peers: list[str], arguments: argparse.Namespace
) -> list[Race]:
    rounds = dict.fromkeys(["tessera", "torchrec"], arguments.rounds)
    rounds["pytorch"] = arguments.pytorch_rounds
    with tempfile.TemporaryDirectory(dir=setup.scratch) as folder:
        sides.log(f"{workload.name}: writing data and initial weights")
        weighted = inputs.weighted_features(setup.tessera, workload, Path(folder))
        prepared = inputs.prepare(setup.tessera, workload, Path(folder), for_peers=bool(peers))
        jobs = [workload.job(optimizer, weighted) for optimizer in workload.optimizers]
        return [run_race(setup, workload.name, job, prepared, peers, rounds) for job in jobs]


def absent_peers(versions: dict[str, str], wanted: list[str]) -> dict[str, str]:
    absent = {peer: "not asked for" for peer in PEERS if peer not in wanted}
    return absent | {peer: "not installed" for peer in wanted if PEERS[peer] not in versions}


def measure(arguments: argparse.Namespace, scratch: Path) -> int:
    setup = sides.Setup(
        tessera=Path(os.environ["TESSERA_BIN"]) / "tessera",
        peer_python=Path(os.environ.get("TESSERA_PEER_PYTHON", sys.executable)),
        device=arguments.device,
        workers=arguments.workers,
        scratch=scratch,
        timeout=arguments.timeout,
    )
    versions = sides.peer_versions(setup.peer_python)
    absent = absent_peers(versions, arguments.peers)
    peers = [peer for peer in PEERS if peer not in absent]
    workloads = [sized(WORKLOADS[name], arguments) for name in arguments.workload]

    results: list[Any]
    judged: list[Race] | list[Growth] = []
    if arguments.moment_scaling:
        results = study_moment_scaling(arguments.moment_scaling, arguments.seeds)
        print(report.moment_scaling_table(results))
    elif arguments.sync:
        results = [sync.compare_syncs(setup, w, name) for w in workloads for name in w.optimizers]
        print(report.sync_table(results))
    elif arguments.memory_growth:
        results = [measure_growth(setup, w, name) for w in workloads for name in w.optimizers]
        judged = results
        print(report.growth_table(results))
    else:
        results = [race for each in workloads for race in race_all(setup, each, peers, arguments)]
        judged = results
        print(report.race_table(results, absent))
    packages = ", ".join(f"{name} {version}" for name, version in versions.items())
    print(f"\n{sides.cores()} cores, device {setup.device}; {packages}")
    if arguments.max_rows:
        print(
            f"Tables were cut to {arguments.max_rows} rows, so these are not the named workloads."
        )
    for result in judged:
        for problem in result.problems:
            print(f"FAILED: {result.workload}, {result.optimizer}: {problem}")

    if arguments.json:
        context = {"options": vars(arguments), "cores": sides.cores(), "versions": versions}
        figures = {**context, "absent": absent, "results": [asdict(each) for each in results]}
        arguments.json.write_text(json.dumps(figures, indent=1, default=str) + "\n")
    return int(any(result.problems for result in judged))


def main() -> int:
    arguments = parse_arguments()
    # So that gigabytes of temporary files go away under SIGTERM too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="tessera-bench-") as scratch:
            return measure(arguments, Path(scratch))
    except RunError as error:
        sides.log(f"bench: a run failed with {error}")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
