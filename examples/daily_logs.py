"""Writes the made-up logs that docs/guide.md works on: `python daily_logs.py DIR`.

They lie as Spark leaves them, in a folder for each day, with new users arriving every day.
"""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FIRST_DAY = datetime(2025, 3, 1, tzinfo=UTC)
DAYS = 5
ROWS_IN_A_DAY = 8000
FIRST_USERS = 600
NEW_USERS_IN_A_DAY = 100
ITEMS = 300
TAGS = ["books", "food", "garden", "music", "shoes", "sport", "tools", "toys"]


def write_logs(folder: Path) -> None:
    random = np.random.default_rng(1)
    users = random.integers(2**62, size=FIRST_USERS + DAYS * NEW_USERS_IN_A_DAY)
    eagerness = random.normal(size=len(users))
    appeal = random.normal(size=ITEMS)
    prices = np.exp(random.normal(3, 1, size=ITEMS)).round(2)
    tags = [list(random.choice(TAGS, random.integers(4), replace=False)) for _ in range(ITEMS)]
    for day in range(DAYS):
        start = FIRST_DAY + timedelta(days=day)
        user = random.integers(FIRST_USERS + day * NEW_USERS_IN_A_DAY, size=ROWS_IN_A_DAY)
        item = random.integers(ITEMS, size=ROWS_IN_A_DAY)
        logit = eagerness[user] + appeal[item] - 0.5 * np.log(prices[item]) + 0.5
        seconds = np.sort(random.integers(86_400, size=ROWS_IN_A_DAY))
        columns = {
            "request": [f"{day}-{row:x}" for row in range(ROWS_IN_A_DAY)],
            "shown_at": pa.array(int(start.timestamp()) + seconds, pa.timestamp("s")),
            "user_id": users[user],
            "sku": pa.array([f"A-{number}" for number in item]).dictionary_encode(),
            "tags": pa.array([tags[number] for number in item], pa.list_(pa.string())),
            "price": pa.array(prices[item], mask=random.random(ROWS_IN_A_DAY) < 0.02),
            "currency": ["EUR"] * ROWS_IN_A_DAY,
            "clicked": random.logistic(size=ROWS_IN_A_DAY) < logit,
        }
        part = folder / f"day={start:%Y-%m-%d}"
        part.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), part / "part-00000.snappy.parquet")
        (part / "_SUCCESS").touch()


if __name__ == "__main__":
    write_logs(Path(sys.argv[1]))
