"""The table of growth: each figure at two sizes, and their ratio beside its limit."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from report import Measure, number, table, verdict

# The limits on a ratio. Each leaves room for noise, and for caches that hold less of more.
FLAT = 1.5
LINEAR = 12


@dataclass(frozen=True)
class Row:
    """The measure's `limit` bounds `tenfold / usual`."""

    grows: str
    measure: Measure
    usual: float
    tenfold: float


def markdown(rows: Iterable[Row]) -> str:
    """Rows of the same measure, from several rounds, become one row of medians."""
    rounds: dict[tuple[str, Measure], list[Row]] = defaultdict(list)
    for row in rows:
        rounds[row.grows, row.measure].append(row)
    lines = [["What grows", "Measure", "Usual", "Ten times", "Ratio", "Limit"]]
    lines += [_cells(*key, same) for key, same in rounds.items()]
    return table(lines)


def _cells(grows: str, measure: Measure, rounds: list[Row]) -> list[str]:
    usual = statistics.median(row.usual for row in rounds)
    tenfold = statistics.median(row.tenfold for row in rounds)
    ratio = tenfold / usual
    target = f"{measure.limit:g}, {verdict(ratio <= measure.limit)}" if measure.limit else ""
    cells = [f"{number(figure)} {measure.unit}" for figure in (usual, tenfold)]
    return [grows, measure.name, *cells, f"{ratio:.2f}", target]
