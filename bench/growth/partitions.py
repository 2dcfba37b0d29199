"""Many partitions, in one topic or each in its own."""

import random
from collections.abc import Mapping
from typing import Any

from growth.brokers import Population
from growth.comparison import Work
from growth.requests import TAKE, all_fine, call_all, create_topics, fetch_all, produce_all
from harness.batches import batch, records_in
from harness.client import LATEST, Client, fresh_name
from harness.codes import Code

_SMALL_TOPIC = "small"
_CREATIONS = 5


class _Spread(Population):
    """The first record of each partition names it."""

    def fill_topics(self, topics: int, partitions: int) -> None:
        self._topics = [f"topic{number}" for number in range(topics)]
        self._indexes = range(partitions)
        self._places = [(topic, index) for topic in self._topics for index in self._indexes]
        create_topics(self.client, self._topics, [self.replicas] * partitions)
        # The controller's orders are carried out in turn, so the others are served once this is.
        self.create_topic(_SMALL_TOPIC)
        writes = ((topic, batch(_label(topic, index)), index) for topic, index in self._places)
        produce_all(self.client, writes)

    def works(self) -> Mapping[str, Work]:
        self._open_fetch_session()
        return {
            "fetch in a session that holds them all": self._fetch_in_session,
            "fetch from a random partition": self._fetch,
            "produce to a random partition": self._produce,
            "metadata request for a small topic": self._describe,
            "created topic": self._create,
        }

    def is_served(self, client: Client) -> bool:
        # Asking for all takes the client long, so it first waits for the last one.
        topic, index = self._places[-1]
        if client.list_offset(topic, LATEST, index).offset < 1:
            return False
        sample = self._places[:: max(1, len(self._places) // 50)]
        return all(client.list_offset(name, LATEST, at).offset >= 1 for name, at in sample)

    def _open_fetch_session(self) -> None:
        ends = [
            {"partition": i, "fetch_offset": 1, "partition_max_bytes": 1} for i in self._indexes
        ]
        topics = [{"topic": topic, "partitions": ends} for topic in self._topics]
        self._session = self.client.call("Fetch", 12, session_epoch=0, topics=topics).session_id
        assert self._session, "the broker opened no fetch session"
        self._epoch = 1

    def _fetch_in_session(self) -> int:
        epochs = range(self._epoch, self._epoch + TAKE)
        self._epoch = epochs.stop
        requests = ({"session_id": self._session, "session_epoch": epoch} for epoch in epochs)
        answers = call_all(self.client, "Fetch", 12, requests)
        assert not any(answer.responses for answer in answers)
        return all_fine(answers)

    def _fetch(self) -> int:
        places = random.choices(self._places, k=TAKE)
        fetched = fetch_all(self.client, ((topic, 0, index) for topic, index in places))
        assert [records_in(each)[0].value for each in fetched] == [_label(*at) for at in places]
        return TAKE

    def _produce(self) -> int:
        records = batch(bytes(100))
        places = random.choices(self._places, k=TAKE)
        return len(produce_all(self.client, ((topic, records, index) for topic, index in places)))

    def _describe(self) -> int:
        request: Any = {"topics": [{"name": _SMALL_TOPIC}]}
        answers = call_all(self.client, "Metadata", 12, [request] * TAKE)
        return all_fine([answer.topics[0].partitions[0] for answer in answers])

    def _create(self) -> int:
        for _ in range(_CREATIONS):
            name = fresh_name("new")
            self.create_topic(name)
            assert self.client.produce(name, batch(b"first")).error_code == Code.NONE
        return _CREATIONS


class Partitions(_Spread):
    def fill(self) -> None:
        self.fill_topics(1, self.size)


class Topics(_Spread):
    def fill(self) -> None:
        self.fill_topics(self.size, 1)


def _label(topic: str, index: int) -> bytes:
    return f"{topic}-{index}".encode()
