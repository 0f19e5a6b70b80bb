"""Times the whole of `tessera plan` for 4,000 tables on 1,024 GPUs, sampling included.

The limit is on the plain command. Printing every tile with --json is timed beside it.

./dev exec env TESSERA_BIN="$(./dev build)" python -m tests.bench.plan_speed
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from tests.e2e.cluster import job_file, program

TABLES = 4000
SAMPLES = 100
CLUSTER = ("--workers=1024", "--hosts=128", "--device=cuda", "--memory=80GiB")
LIMIT_SECONDS = 2
CASES = {
    "rowwise_adagrad": [],
    "adagrad": ['--set=optimizer.sparse={"adagrad": {}}'],
    "8 replicas": ["--set=parallel.replicas=8"],
}


def write_job(folder: Path) -> Path:
    """Tables have 10 to 30 million rows, and bags 1 to 100 ids, with the low rows hot."""
    draw = random.Random(0).uniform
    tables = {f"t{i}": (int(10 ** draw(1, 7.5)), int(10 ** draw(0, 2))) for i in range(TABLES)}
    lines = [",".join(["label", "price", *tables])]
    for _ in range(SAMPLES):
        bags = (
            "|".join(str(int(rows * draw(0, 1) ** 4)) for _ in range(length))
            for rows, length in tables.values()
        )
        lines.append(",".join(["1", "0.5", *bags]))
    (folder / "train.csv").write_text("\n".join(lines) + "\n")
    features: list[dict[str, Any]] = [
        {"columns": [name], "separator": "|", "embedding": {"rows": rows, "dim": 64}}
        for name, (rows, _) in tables.items()
    ]
    job = {
        "data": {"train": [folder / "train.csv"], "label": "label"},
        "features": [{"columns": ["price"]}, *features],
        "model": {"dcn_v2": {"bottom": [64], "cross_layers": 1, "rank": 64, "top": [64, 1]}},
        "train": {"batch_size": 256 * 1024},
    }
    return job_file(job, folder)


def timed_plan(*arguments: str | Path) -> tuple[float, bytes]:
    start = time.monotonic()
    output = subprocess.check_output([program(), "plan", *arguments, *CLUSTER])
    return time.monotonic() - start, output


def main() -> int:
    slowest = 0.0
    print("| Job | Seconds | With `--json` | Tiles |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        path = write_job(Path(scratch))
        for name, flags in CASES.items():
            seconds, _ = timed_plan(path, *flags)
            json_seconds, output = timed_plan(path, *flags, "--json")
            tiles = sum(len(table["tiles"]) for table in json.loads(output)["plan"]["tables"])
            print(f"| {name} | {seconds:.2f} | {json_seconds:.2f} | {tiles:,} |", flush=True)
            slowest = max(slowest, seconds)
    return int(slowest > LIMIT_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
