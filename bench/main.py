"""Measures zooka beside two warmed-up Apache Kafkas and the floor, all under the same load."""

import argparse
import sys
from collections.abc import Mapping
from contextlib import ExitStack

import growth

from contender import Contender
from harness import schema
from report import TITLES, Report
from scenarios import GROUPS, Scenario

_ALIASES = {"kafka": ["kafka-3", "kafka-4"]}


def main() -> None:
    options = _options()
    # Parsed now, so that it does not count towards a server's start.
    schema.apis()
    wanted = _ALIASES.get(options.only, [options.only] if options.only else TITLES)

    def is_chosen(*names: str) -> bool:
        return not options.scenarios or any(name in options.scenarios for name in names)

    with ExitStack() as cleanup:
        contenders = [Contender(each, options.scale, cleanup) for each in TITLES if each in wanted]
        for group, scenarios in GROUPS.items():
            if chosen := {name: each for name, each in scenarios.items() if is_chosen(group, name)}:
                report = Report()
                try:
                    _compare(chosen, contenders, options.rounds, report)
                finally:
                    # A scenario that fails does not cost the figures before it.
                    print(f"{report.markdown()}\n", flush=True)
        dimensions = [name for name in growth.GROWTH if is_chosen("growth", f"more-{name}")]
        if dimensions and "zooka" in wanted:
            print(_grow(dimensions * options.rounds, Contender("zooka", options.scale, cleanup)))


def _options() -> argparse.Namespace:
    names = [*dict.fromkeys(name for group, each in GROUPS.items() for name in (group, *each))]
    names += ["growth", *(f"more-{name}" for name in growth.GROWTH)]
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument("--only", choices=[*TITLES, *_ALIASES], help="measure one server")
    parser.add_argument("--rounds", type=int, default=5, help="rounds of a scenario (default: 5)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of every load")
    options = parser.parse_args()
    if unknown := {*options.scenarios} - {*names}:
        parser.error(f"no scenario is called {min(unknown)!r}; choose from {', '.join(names)}")
    return options


def _compare(
    scenarios: Mapping[str, Scenario], contenders: list[Contender], rounds: int, report: Report
) -> None:
    for name, scenario in scenarios.items():
        for number in range(1, int(min(rounds, scenario.most_rounds)) + 1):
            for contender in contenders:
                has_run = scenario.is_slow and number > 1 and contender.server != "zooka"
                if contender.server in scenario.servers and not has_run:
                    print(f"{name}, round {number}, {contender.server}", file=sys.stderr)
                    report.add(contender.server, scenario.run(contender))
            contenders.reverse()
    for contender in contenders:
        contender.rest()


def _grow(dimensions: list[str], zooka: Contender) -> str:
    rows = []
    for name in dimensions:
        print(f"more-{name}", file=sys.stderr)
        rows += growth.GROWTH[name](zooka)
    return growth.markdown(rows)


if __name__ == "__main__":
    main()
