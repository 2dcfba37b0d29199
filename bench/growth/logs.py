"""One partition whose log grows, in bytes or in segments."""

import random
import time
from collections.abc import Mapping
from functools import partial

from contender import MIB
from growth.brokers import Population
from growth.comparison import Work, await_quiet
from growth.requests import TAKE, call_all, fetch_all, produce_all
from harness.batches import batch, records_in
from harness.client import LATEST, Client

_TOPIC = "log"
_MS_APART = 10


class _Log(Population):
    """Each batch has one record, whose value and time tell its offset."""

    def fill_log(self, batches: int, value_bytes: int, configs: Mapping[str, object]) -> None:
        self._batches = self._end = batches
        self._value_bytes = value_bytes
        self._first_ms = time.time_ns() // 1_000_000 - batches * _MS_APART
        self.create_topic(_TOPIC, configs=configs)
        records = (batch(self._value(n), timestamps=[self._time(n)]) for n in range(batches))
        produce_all(self.client, ((_TOPIC, each, 0) for each in records))

    def works(self) -> Mapping[str, Work]:
        # Segments that have rolled are being synced.
        await_quiet(self.broker)
        return {
            "fetch at a random offset": self._fetch,
            "such fetch of committed records": partial(self._fetch, isolation_level=1),
            "search for a random time": self._search,
            "produce": self._produce,
        }

    def is_served(self, client: Client) -> bool:
        # A follower would serve a fetch, but only a leader tells an offset.
        if client.list_offset(_TOPIC, LATEST).offset < self._end:
            return False
        last = self._batches - 1
        result = client.fetch(_TOPIC, last, partition_max_bytes=1)
        assert records_in(result.records)[0].value == self._value(last)
        return True

    def _fetch(self, isolation_level: int = 0) -> int:
        offsets = random.choices(range(self._batches), k=TAKE)
        places = ((_TOPIC, offset, 0) for offset in offsets)
        fetched = fetch_all(self.client, places, isolation_level=isolation_level)
        assert [records_in(each)[0].value for each in fetched] == list(map(self._value, offsets))
        return TAKE

    def _search(self) -> int:
        offsets = random.choices(range(self._batches), k=TAKE)
        wanted = ([{"name": _TOPIC, "partitions": [{"timestamp": self._time(n)}]}] for n in offsets)
        requests = ({"replica_id": -1, "topics": each} for each in wanted)
        answers = call_all(self.client, "ListOffsets", 9, requests)
        assert [each.topics[0].partitions[0].offset for each in answers] == offsets
        return TAKE

    def _produce(self) -> int:
        # At the time of the last batch, so that no segment rolls.
        records = batch(bytes(100), timestamps=[self._time(self._batches - 1)])
        offsets = produce_all(self.client, [(_TOPIC, records, 0)] * TAKE)
        assert offsets == list(range(self._end, self._end + TAKE))
        self._end += TAKE
        return TAKE

    def _value(self, offset: int) -> bytes:
        return offset.to_bytes(8).ljust(self._value_bytes)

    def _time(self, offset: int) -> int:
        return self._first_ms + offset * _MS_APART


class LargeLog(_Log):
    def fill(self) -> None:
        value_bytes = 64 << 10
        self.fill_log(self.size * MIB // value_bytes, value_bytes, {})
        # A page's first read costs Linux more, and random reads meet more such in a long log.
        fetch_all(self.client, ((_TOPIC, offset, 0) for offset in range(self._batches)))


class ManySegments(_Log):
    def fill(self) -> None:
        self.fill_log(self.size, 1000, {"segment.ms": _MS_APART // 2})
        assert len(list(self.broker.log_dir.glob(f"{_TOPIC}-0/*.log"))) == self.size
        # A segment's first read opens its files, and random reads meet more such where many are.
        fetch_all(self.client, ((_TOPIC, offset, 0) for offset in range(self.size)))
