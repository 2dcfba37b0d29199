"""zooka answers seeded sequences of requests, valid and invalid, as Apache Kafka does."""

from itertools import product

import pytest

from differential.compare import differences
from differential.groups import Groups
from differential.reasons import reason
from differential.records import Records
from differential.story import Exchange
from differential.topics import Topics
from differential.transactions import Transactions
from harness import schema
from harness.codes import Code
from harness.lab import Lab
from harness.transactions import Producer

pytestmark = pytest.mark.zooka_only

STORIES = (Topics, Records, Groups, Transactions)
LENGTH = 60
SETTINGS = {
    "auto.create.topics.enable": "false",
    "log.retention.ms": -1,
    "log.roll.ms": 1 << 50,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
}


def ready(broker):
    with broker.connect() as client:
        client.await_coordinator("first")
        assert Producer(client).init() == Code.NONE
    return broker


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("differential"), "zooka", "keeper") as lab:
        yield [ready(lab.broker(SETTINGS, kind=kind)) for kind in ("kafka", "zooka")]


def compare(brokers, seeds):
    """Return the differences that have no reason, and the versions of the requests compared."""
    unexplained, compared = [], set()
    for story, seed in product(STORIES, seeds):
        transcripts = [story(broker, seed).tell(LENGTH) for broker in brokers]
        for kafka, zooka in zip(*transcripts, strict=True):
            found = differences(kafka, zooka)
            compared.add((kafka.api, kafka.version))
            unexplained += [f"{story.__name__} {seed}: {one}" for one in found if not reason(one)]
            if any(one.splits_the_servers for one in found):
                break
    return unexplained, compared


def test_a_few_stories(brokers):
    unexplained, _ = compare(brokers, range(2))
    assert not unexplained, "\n".join(unexplained)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_many_stories_that_use_every_version(brokers):
    unexplained, compared = compare(brokers, range(2, 40))
    assert not unexplained, "\n".join(unexplained)
    apis = [schema.apis()[name] for name, _ in compared]
    assert compared == {(api.name, each) for api in apis for each in api.request.versions}
    assert len({api.name for api in apis}) == 42


def test_a_difference_is_found_whatever_the_order():
    def answer(*codes):
        topics = [{"name": name, "error_code": code} for name, code in codes]
        return Exchange("DeleteTopics", 5, {}, {"responses": topics})

    assert differences(answer(("a", 0), ("b", 3)), answer(("b", 3), ("a", 0))) == []
    [found] = differences(answer(("a", 0), ("b", 3)), answer(("b", 0), ("a", 0)))
    assert (found.path, found.kafka, found.zooka) == ("responses.error_code", 3, 0)
    assert reason(found) is None
