"""`zooka events`."""

import json

import pytest

from harness.process import run
from harness.programs import zooka
from harness.wait import until


@pytest.mark.slow
def test_a_topics_life_is_told_across_a_restart_of_zookeeper(lab):
    zookeeper = lab.zookeeper()
    address = f"{zookeeper.address}/kafka"
    events = lab.spawn("events", [zooka(), "events", "--zookeeper", address, "--json"])

    def await_story(*kinds):
        def is_told():
            told = [json.loads(line)["kind"] for line in events.stdout().split("\n")[:-1]]
            return set(kinds) <= set(told)

        until(is_told, f"the story to tell of {kinds}")

    def topics(*flags):
        run([zooka(), "topics", "--bootstrap-server", broker.address, "--topic", "t", *flags])

    await_story("found")
    broker = lab.broker(zookeeper=address)
    await_story("broker-joined", "controller-elected")
    topics("--create")
    await_story("topic-created", "leader-moved")
    zookeeper.restart()
    await_story("zookeeper-lost", "zookeeper-back")
    topics("--alter", "--partitions", "2")
    await_story("topic-grew")
    topics("--delete")
    await_story("topic-deleted")
    broker.stop()
    await_story("broker-left", "controller-lost")
