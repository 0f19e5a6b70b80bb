"""Prints a made-up shop's log as CSV: python3 shop_log.py [ROWS]

Each user has one taste, and each item is of one. Users mostly click on items of their own taste.
"""

import csv
import random
import sys

USERS, ITEMS, TASTES = 300, 200, 5


def main() -> None:
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    draws = random.Random(0)
    prices = [round(draws.lognormvariate(2, 1), 2) for _ in range(ITEMS)]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["user", "history", "item", "price", "click", "buy", "stars"])
    for _ in range(rows):
        user = draws.randrange(USERS)
        liked = range(user % TASTES, ITEMS, TASTES)
        history = " ".join(map(str, draws.choices(liked, k=draws.randrange(12))))
        item = draws.choice(liked) if draws.random() < 0.3 else draws.randrange(ITEMS)
        click = draws.random() < (0.8 if item in liked else 0.1)
        buy = click and draws.random() < 8 / (8 + prices[item])
        stars = min(max(round(draws.gauss(4 if item in liked else 2, 0.7)), 1), 5)
        writer.writerow([user, history, item, prices[item], int(click), int(buy), stars])


if __name__ == "__main__":
    main()
