"""What the console costs the broker that serves it, with a real browser on each of its pages."""

import time
from pathlib import Path

import psutil

from contender import Contender, Deployment
from harness.browser import Browser
from harness.console import Console
from report import Figures, Measure

_TOPICS = 100
_PARTITIONS = 10
_WATCHED_SECONDS = 30
# The timeline's last poll, and the time for which the console then keeps its connections.
_REST_SECONDS = 50


def open_page(contender: Contender) -> Figures:
    with contender.unstarted() as deployment:
        broker = deployment.broker.start()
        with broker.connect() as client:
            topics = [client.create_topic(_PARTITIONS) for _ in range(contender.scaled(_TOPICS))]
            client.write(topics[0], *[b"x" * 100] * 100)
            client.await_coordinator("readers")
            client.commit("readers", topics[0], 0)
        seconds = contender.scaled(_WATCHED_SECONDS)
        browser, home = Browser(deployment.lab), Console.of(broker).url
        shares = []
        for page, loaded in [
            ("", "td"),
            ("topics", "td"),
            (f"topics/{topics[0]}", ".replica"),
            (f"topics/{topics[0]}/records", "summary"),
            ("groups/readers", "td"),
            ("tree", ".timeline li"),
        ]:
            before = broker.cpu_seconds(), time.monotonic()
            browser.open(f"{home}#/{page}")
            browser.see(loaded)
            time.sleep(seconds)
            shares.append((broker.cpu_seconds() - before[0]) / (time.monotonic() - before[1]))
        browser.close()
        time.sleep(_REST_SECONDS)
        wakes = _console_wakes(deployment)
        time.sleep(seconds)
        wakes = _console_wakes(deployment) - wakes
    return {
        Measure("Broker CPU with the costliest console page open", "% of a core", limit=1): 100
        * max(shares),
        Measure("Wake-ups of the console's thread with no page open", "times", limit=0): wakes,
    }


def _console_wakes(deployment: Deployment) -> int:
    tasks = Path(f"/proc/{deployment.broker.pid}/task").iterdir()
    [thread] = [task for task in tasks if (task / "comm").read_text() == "zooka-console\n"]
    return sum(psutil.Process(int(thread.name)).num_ctx_switches())
