"""A task for a data-analysis agent. Each problem has a table and a database, and wants a DataFrame.

    python sales_task.py problems.jsonl
    dart-exec solve problems.jsonl --task sales_task.py -c hermes --timeout 30 -o run.jsonl --resume
    dart-exec export run.jsonl -o sft.jsonl

The first command makes the problems, and their files in a folder beside them. It needs pandas, and
the model needs matplotlib.
"""

import json
import random
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd

EURO_RATES = {"NOK": 0.085, "PEN": 0.25, "INR": 0.011}
QUESTION = """orders.csv has each order's day, shop and amount. The table `shops` in shops.db has
each shop's currency, and the tool `euro_rate` says what that is worth.
Set `daily` to a DataFrame whose index is the days, as dates, and whose column `euros` is each
day's total. Plot it, and save the plot as daily.png."""


def euro_rate(currency: str) -> float:
    """What one unit of a currency is worth in euros.

    Args:
        currency: Its code, such as NOK.
    """
    return EURO_RATES[currency]


tools = [euro_rate]


def prompt(row):
    return QUESTION


def setup(row):
    """A `Path` is not copied for each session, and cells cannot change its file."""
    return {"files": {"orders.csv": Path(row["orders"]), "shops.db": Path(row["shops"])}}


def score(session, row, rollout):
    """1 for the right table with a plot, and a half for the table alone."""
    daily = session.evaluate("daily").value
    if rollout.end != "answer" or not isinstance(daily, pd.DataFrame):
        return 0.0
    try:
        pd.testing.assert_frame_equal(
            daily, right_table(row), check_names=False, check_freq=False, check_index_type=False
        )
    except (AssertionError, TypeError, ValueError):  # The model chooses the types too.
        return 0.0
    try:
        return 1.0 if session.read("daily.png").startswith(b"\x89PNG") else 0.5
    except ValueError:  # There is no such file, or it is too large.
        return 0.5


def right_table(row):
    with closing(sqlite3.connect(row["shops"])) as database:
        currencies = dict(database.execute("SELECT shop, currency FROM shops"))
    orders = pd.read_csv(row["orders"], parse_dates=["day"])
    orders["euros"] = orders["amount"] * orders["shop"].map(currencies).map(EURO_RATES)
    return orders.groupby("day")[["euros"]].sum()


def write_problems(file, n=8):
    folder, draw = Path(file).absolute().with_suffix(".files"), random.Random(0)
    folder.mkdir()
    with open(file, "w") as problems:
        for number in range(n):
            orders, shops = folder / f"{number}.csv", folder / f"{number}.db"
            days = pd.date_range("2025-03-01", periods=5).repeat(20)
            amounts = [draw.randint(10, 999) for _ in days]
            table = {"day": days, "shop": draw.choices("ABC", k=len(days)), "amount": amounts}
            pd.DataFrame(table).to_csv(orders, index=False)
            with closing(sqlite3.connect(shops)) as database, database:
                database.execute("CREATE TABLE shops (shop TEXT, currency TEXT)")
                pairs = zip("ABC", draw.sample(sorted(EURO_RATES), 3), strict=True)
                database.executemany("INSERT INTO shops VALUES (?, ?)", pairs)
            print(json.dumps({"orders": str(orders), "shops": str(shops)}), file=problems)


if __name__ == "__main__":
    write_problems(sys.argv[1])
