"""The table of results: each figure's median and spread, beside its target."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Server = Literal["zooka", "kafka-3", "kafka-4", "floor"]
TITLES: dict[Server, str] = {
    "zooka": "zooka",
    "kafka-3": "Kafka 3.9",
    "kafka-4": "Kafka 4.4",
    "floor": "Floor",
}


@dataclass(frozen=True)
class Measure:
    """A row, with its target if it has one."""

    name: str
    unit: str
    # At most this share of the better Kafka's figure. For a rate, at least so many times it.
    share: float | None = None
    # At most this figure.
    limit: float | None = None
    # Meets a `share` too: at most so many times the floor's figure.
    floors: float | None = None

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s")


Figures = Mapping[Measure, float]


class Report:
    def __init__(self) -> None:
        self._rounds: dict[Measure, dict[Server, list[float]]] = {}

    def add(self, server: Server, figures: Figures) -> None:
        for measure, value in figures.items():
            self._rounds.setdefault(measure, defaultdict(list))[server].append(value)

    def markdown(self) -> str:
        servers = [each for each in TITLES if any(each in row for row in self._rounds.values())]
        rows = [["Measure", *(TITLES[server] for server in servers), "Ratio", "Target"]]
        for measure, rounds in self._rounds.items():
            medians = {server: statistics.median(values) for server, values in rounds.items()}
            cells = [_spread(rounds.get(server, []), measure.unit) for server in servers]
            rows.append([measure.name, *cells, *_judgement(measure, medians)])
        return table(rows)


def table(rows: Sequence[Sequence[str]]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *body])


def _judgement(measure: Measure, medians: Mapping[Server, float]) -> tuple[str, str]:
    """Return the cells for the ratio and for the target."""
    ours, floor = medians.get("zooka"), medians.get("floor")
    kafkas = [median for server, median in medians.items() if server.startswith("kafka")]
    better = (max if measure.is_rate else min)(kafkas, default=None)
    if ours is None:
        return "", ""
    ratio = ours / better if better else None
    shown = "" if ratio is None else number(ratio)
    if measure.limit is not None:
        return shown, f"{number(measure.limit)} {measure.unit}, {verdict(ours <= measure.limit)}"
    if measure.share is None or ratio is None:
        return shown, ""
    is_met = ratio >= measure.share if measure.is_rate else ratio <= measure.share
    if not is_met and measure.floors and floor:
        near = f"{measure.floors:g} floors, {verdict(ours <= measure.floors * floor)}"
        return shown, f"{number(measure.share)} or {near} at {number(ours / floor)}"
    return shown, f"{number(measure.share)}, {verdict(is_met)}"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def _spread(rounds: list[float], unit: str) -> str:
    if not rounds:
        return ""
    median, low, high = map(number, (statistics.median(rounds), min(rounds), max(rounds)))
    return f"{median} {unit} ({low} to {high})" if len(rounds) > 1 else f"{median} {unit}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
