"""Draws the ratios to Kafka in a page's tables: `interop/python bench/chart.py PAGE > SVG`."""

import math
import re
import sys
from collections.abc import Iterator
from html import escape
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

_LABELS, _DECADE, _DECADES, _ROW, _TOP = 380, 150, 3, 22, 76
_INK = {True: "#1a7f64", False: "#c2410c"}


class _Bar(NamedTuple):
    """Both figures say how many times better than Kafka."""

    name: str
    times: float
    target: float
    is_met: bool


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    bars = list(_bars(Path(sys.argv[1]).read_text()))
    width, bottom = _LABELS + _DECADE * _DECADES + 40, _TOP + _ROW * len(bars)
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 12}" '
        'font-family="system-ui, sans-serif" font-size="13">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n'
        '<text x="12" y="22" font-weight="600">Times better than the better Kafka. '
        "A black mark is the target, and an orange bar a miss.</text>\n"
        '<text x="12" y="42">A green bar short of its mark is near enough to the floor.</text>'
    )
    for times in (10**power for power in range(_DECADES + 1)):
        print(f'<path d="M{_x(times)} {_TOP - 6}V{bottom}" stroke="#ccc"/>')
        print(f'<text x="{_x(times)}" y="{_TOP - 12}" text-anchor="middle">{times:,}</text>')
    for place, bar in enumerate(bars):
        y, end = _TOP + _ROW * place, _x(bar.times)
        print(
            f'<text x="{_LABELS - 10}" y="{y + 13}" text-anchor="end">{escape(bar.name)}</text>'
            f'<path d="M{_LABELS} {y + 8}H{end}" stroke="{_INK[bar.is_met]}" stroke-width="14"/>'
            f'<path d="M{_x(bar.target)} {y - 1}v18" stroke="#000" stroke-width="2"/>'
            f'<text x="{max(end, _x(bar.target)) + 6}" y="{y + 13}">{bar.times:.3g}</text>'
        )
    print("</svg>")


def _x(times: float) -> int:
    """A loss has no bar, only its figure."""
    return round(_LABELS + _DECADE * max(0, math.log10(times)))


def _bars(page: str) -> Iterator[_Bar]:
    """Take the rows whose target is a share of Kafka, from the tables with both Kafkas."""
    lines = iter(page.splitlines())
    for _ in filter(lambda line: "| Kafka 3.9 | Kafka 4.4 |" in line, lines):
        for row in takewhile(bool, lines):
            name, ours, *_, ratio, target = (cell.strip() for cell in row.strip("|").split("|"))
            if share := re.match(r"([\d.]+)(, | or)", target):
                power = 1 if "/s" in ours else -1
                times, aim = (float(each) ** power for each in (ratio, share[1]))
                yield _Bar(name.replace("`", ""), times, aim, "MISSED" not in target)


if __name__ == "__main__":
    main()
