"""Results as tables for people."""

from collections.abc import Sequence
from itertools import zip_longest
from statistics import mean

from tests.bench.memory import GIB, MIB, Growth
from tests.bench.moment_scaling import Study
from tests.bench.race import Race, Side
from tests.bench.sync import SyncComparison

SIDES = ("tessera", "torchrec", "pytorch")


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading. A short row's last cell may run over the further columns."""
    columns = zip_longest(*(row[:-1] for row in rows), fillvalue="")
    widths = [max(map(len, column)) for column in columns]
    lines = ("  ".join([*map(str.ljust, row[:-1], widths), row[-1]]) for row in rows)
    return "\n".join(lines)


def _gibibytes(peaks: list[int]) -> str:
    return " + ".join(f"{peak / GIB:.2f}" for peak in peaks)


def _side_cells(race: Race, name: str, side: Side) -> list[str]:
    assert side.ratio is not None
    ratio = f"{side.ratio.median:.2f}x ({side.ratio.low:.2f} to {side.ratio.high:.2f})"
    memory = _gibibytes(side.peak_bytes)
    if name == "tessera" and race.allowed_bytes is not None:
        memory += f" (bound {race.allowed_bytes / GIB:.2f})"
    return [
        side.configuration,
        str(len(side.runs)),
        f"{side.step_seconds * 1e3:.2f}",
        f"{race.batch_size / side.step_seconds:,.0f}",
        "" if name == "tessera" else ratio,
        f"{side.runs[0].final_loss:.6f}",
        memory,
    ]


def race_table(races: list[Race], absent: dict[str, str]) -> str:
    """`absent` says why a side took no part."""
    heading = ["Workload", "Optimizer", "Side", "Setup", "Runs", "ms/step", "Samples/s"]
    rows = [[*heading, "Tessera's speed-up", "Final loss", "Peak host GiB"]]
    for race in races:
        for name in SIDES:
            side = race.sides.get(name)
            if side and side.runs:
                cells = _side_cells(race, name, side)
            else:
                cells = [absent.get(name, "failed")]
            rows.append([race.workload, race.optimizer, name, *cells])
    return table(rows)


def growth_table(results: list[Growth]) -> str:
    rows = [["Workload", "Optimizer", "Samples", "File MiB", "Peak host GiB", "Bound GiB"]]
    for growth in results:
        for epoch in growth.epochs:
            sizes = [f"{epoch.samples:,}", f"{epoch.file_bytes / MIB:.0f}"]
            memory = [_gibibytes(epoch.peak_bytes), f"{growth.allowed_bytes / GIB:.2f}"]
            rows.append([growth.workload, growth.optimizer, *sizes, *memory])
    return table(rows)


def sync_table(comparisons: list[SyncComparison]) -> str:
    heading = ["Workload", "Optimizer", "Case", "Table rows", "Syncs", "Rows/sync", "MiB/sync"]
    rows = [[*heading, "ms/sync", "Speed-up"]]
    for each in comparisons:
        whole = each.whole_tables
        for cost in [*each.tessera, whole]:
            sizes = [f"{cost.table_rows:,}", str(cost.syncs), f"{cost.rows:,.0f}"]
            figures = [f"{cost.bytes / MIB:.2f}", f"{cost.seconds * 1e3:.2f}"]
            is_comparable = cost is not whole and cost.table_rows == whole.table_rows
            speed_up = f"{whole.seconds / cost.seconds:.1f}x" if is_comparable else ""
            rows.append([each.workload, each.optimizer, cost.case, *sizes, *figures, speed_up])
    return table(rows)


def _mean_and_range(values: list[float], layout: str) -> str:
    return f"{mean(values):{layout}} ({min(values):{layout}} to {max(values):{layout}})"


def moment_scaling_table(studies: list[Study]) -> str:
    """Means and ranges are over the seeds. A difference is between runs with the same seed."""
    heading = ["Job", "Optimizer", "Replicas", "Sharded tables", "Moment scaling"]
    rows = [[*heading, "AUC", "Against one replica"]]
    for study in studies:
        plain = study.settings[0]
        for each in study.settings:
            gains = [auc - other for auc, other in zip(each.aucs, plain.aucs, strict=True)]
            counts = [str(each.replicas), str(each.sharded_tables)]
            scaling = "on" if each.moment_scaling else "off"
            gain = "" if each is plain else _mean_and_range(gains, "+.4f")
            auc = _mean_and_range(each.aucs, ".4f")
            rows.append([study.job, study.optimizer, *counts, scaling, auc, gain])
    return table(rows)
