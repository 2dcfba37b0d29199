"""Many producers that one partition remembers, and many transactional ids on one coordinator."""

import random
from collections.abc import Iterable, Mapping

from growth.brokers import Population
from growth.comparison import Work
from growth.requests import TAKE, all_fine, call_all, produce_all
from harness.batches import batch
from harness.client import Client
from harness.codes import Code
from harness.transactions import Producer, committed_values

_TOPIC = "written"
_TRANSACTIONS = 20


class ProducerIds(Population):
    def fill(self) -> None:
        self.create_topic(_TOPIC)
        self._sequences = [0] * self.size
        self._end = 0
        self._write(range(self.size))

    def works(self) -> Mapping[str, Work]:
        return {
            "produce by a random producer": lambda: self._write(
                random.choices(range(self.size), k=TAKE)
            )
        }

    def is_served(self, client: Client) -> bool:
        result = client.produce(_TOPIC, self._last_batch)
        if result.error_code != Code.NONE:
            return False
        assert result.base_offset == self._end - 1, "a repeated batch was stored again"
        return True

    def _write(self, producers: Iterable[int]) -> int:
        batches = []
        for producer in producers:
            sequence = self._sequences[producer]
            batches.append(batch(b"x", producer_id=producer, producer_epoch=0, sequence=sequence))
            self._sequences[producer] += 1
        offsets = produce_all(self.client, ((_TOPIC, each, 0) for each in batches))
        assert offsets == list(range(self._end, self._end + len(batches)))
        self._end += len(batches)
        self._last_batch = batches[-1]
        return len(batches)


class TransactionalIds(Population):
    def fill(self) -> None:
        self.create_topic("__transaction_state", configs={"cleanup.policy": "compact"})
        self.create_topic(_TOPIC)
        self._producer = Producer(self.client)
        assert self._producer.init() == Code.NONE
        self._names = [f"producer{number}" for number in range(self.size)]
        self._init(self._names)
        self._committed = 0

    def works(self) -> Mapping[str, Work]:
        return {
            "new epoch of a random id": lambda: self._init(random.choices(self._names, k=TAKE)),
            "transaction": self._transact,
        }

    def is_served(self, client: Client) -> bool:
        answer = client.call("DescribeTransactions", 0, transactional_ids=self._names[-1:])
        code = answer.transaction_states[0].error_code
        assert code != Code.TRANSACTIONAL_ID_NOT_FOUND, "the coordinator forgot an id"
        return bool(code == Code.NONE)

    def _init(self, names: list[str]) -> int:
        requests = ({"transactional_id": name, "transaction_timeout_ms": 60_000} for name in names)
        return all_fine(call_all(self.client, "InitProducerId", 4, requests))

    def _transact(self) -> int:
        for _ in range(_TRANSACTIONS):
            self._producer.write(_TOPIC, b"x")
            assert self._producer.end(commit=True) == Code.NONE
        self._producer.await_state("CompleteCommit")
        self._committed += _TRANSACTIONS
        assert len(committed_values(self.client, _TOPIC)) == self._committed
        return _TRANSACTIONS
