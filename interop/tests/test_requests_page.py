"""docs/requests.md lists what the binary offers, beside what Kafka's schemas give a broker."""

import os

import pytest

from harness import programs, schema

PAGE = programs.REPOSITORY / "docs/requests.md"
INTRODUCTION = """\
# Requests

What a broker offers in ApiVersions, beside Apache Kafka 3.9 in ZooKeeper mode. Any other request or
version closes the connection, as in Kafka.

- Envelope is of use only while a cluster migrates to KRaft.
- Kafka lists ConsumerGroupHeartbeat and ConsumerGroupDescribe, but refuses them in ZooKeeper mode.
  zooka offers them [while every broker is zooka](consumer-protocol.md#when-it-is-offered).

This page is generated: `ZOOKA_BLESS=1 interop/run --short -k requests_page` writes it again.

| Key | Request | zooka | Kafka 3.9 |
| --- | --- | --- | --- |
"""


def span(versions):
    if not versions:
        return "none"
    return "\N{EN DASH}".join(map(str, sorted({versions[0], versions[-1]})))


@pytest.mark.zooka_only
def test_the_page_is_current(client):
    page, offered = INTRODUCTION, client.offered()
    for api in sorted(schema.apis().values(), key=lambda api: api.key):
        ours, kafkas = offered.get(api.name), schema.in_zookeeper_mode().get(api.name)
        if ours or kafkas:
            page += f"| {api.key} | {api.name} | {span(ours)} | {span(kafkas)} |\n"
    if "ZOOKA_BLESS" in os.environ:
        PAGE.write_text(page)
    assert PAGE.read_text() == page, "the page is stale; run this test with ZOOKA_BLESS=1"
