"""Runs the commands in docs/tour.md on free ports, and compares what they print."""

import json
import os
import re
import shlex
import signal

import pytest

from harness.process import run
from harness.programs import REPOSITORY, zooka
from harness.servers import kazoo
from harness.wait import until

pytestmark = [pytest.mark.slow, pytest.mark.zooka_only]

TOUR = (REPOSITORY / "docs/tour.md").read_text()
STEPS = re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", TOUR, re.MULTILINE)
[STORY] = re.findall(r"```text\n(.*?)```", TOUR, re.DOTALL)


def stable(text):
    """Hide times, ports, process ids, topic ids, the directory, and who wins the election."""
    text = re.sub(r"\d\d:\d\d:\d\d\.\d{3}|\d{4,}|\S*zooka-cluster", "N", text)
    text = re.sub(r'(?<=topic_id":")[\w-]+|[23](?= was elected)', "N", text)
    return [line.split() for line in text.splitlines() if line.strip()]


def await_text(probe, expected):
    try:
        until(lambda: stable(probe())[: len(stable(expected))] == stable(expected), "the output")
    except TimeoutError:
        assert stable(probe()) == stable(expected)


def start_with_broker_1_as_controller(lab, command):
    def won():
        cluster = lab.spawn(
            "tour",
            [zooka(), *command.split()[1:], "--port=0", "--keeper-port=0", "--console-port=0"],
        )
        try:
            cluster.await_output("Ctrl-C")
            with kazoo(re.search(r"keeper +(\S+)", cluster.stdout())[1]) as tree:
                if json.loads(tree.get("/controller")[0])["brokerid"] == 1:
                    return cluster
        except BaseException:
            cluster.stop()
            raise
        cluster.stop()
        return None

    return until(won, "broker 1 to win the first election", seconds=500)


def test_the_tour_shows_what_happens(own_lab):
    (start, banner), *steps = STEPS
    assert start == "zooka cluster --brokers 3"
    cluster = start_with_broker_1_as_controller(own_lab, start)
    try:
        await_text(cluster.stdout, banner)
        # Each port and process id in the tour, and ours in its place.
        members = r"(?m)^  \S+ +\S+:(\d+)(?: +pid (\d+))?$"
        pairs = zip(re.findall(members, banner), re.findall(members, cluster.stdout()), strict=True)
        ours = {a: b for shown, real in pairs for a, b in zip(shown, real, strict=True)}
        for command, output in steps:
            program, *words = shlex.split(re.sub(r"\d{4,}", lambda it: ours[it[0]], command))
            if program == "kill":
                assert words[1] in re.findall(r"pid (\d+)", cluster.stdout())
                os.kill(int(words[1]), signal.SIGKILL)
                continue
            assert "localhost:" in command, f"{command!r} would go to a default port"
            if words[0] == "events":
                events = own_lab.spawn("events", [zooka(), *words])
                await_text(events.stdout, output)
            else:
                await_text(lambda w=words: run([zooka(), *w], check=False).stdout, output)
        until(lambda: all(line in stable(events.stdout()) for line in stable(STORY)), "the story")
    finally:
        cluster.stop()
