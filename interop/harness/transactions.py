"""A transactional producer made of raw requests, and a `read_committed` reader."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from harness.batches import batch, batches_in
from harness.client import Client, fetch_fields, fresh_name, produce_fields
from harness.codes import Code
from harness.wait import until

_RETRIABLE = (
    Code.COORDINATOR_LOAD_IN_PROGRESS,
    Code.COORDINATOR_NOT_AVAILABLE,
    Code.NOT_COORDINATOR,
    Code.CONCURRENT_TRANSACTIONS,
)


def settled(request: Callable[[], int]) -> int:
    """Repeat a request for as long as a client would, and return its last error code."""
    return until(lambda: None if (code := request()) in _RETRIABLE else [code], "an answer")[0]


class Producer:
    """Talks to its coordinator through `client`. Its methods return error codes."""

    def __init__(self, client: Client, name: str | None = None) -> None:
        self.client = client
        self.name = name or fresh_name("producer")
        self.id = self.epoch = -1
        # The key of its records, which a compacted topic requires.
        self.key: bytes | None = None
        self._sequences: Counter[tuple[str, int]] = Counter()

    @property
    def fields(self) -> dict[str, Any]:
        return {"transactional_id": self.name, "producer_id": self.id, "producer_epoch": self.epoch}

    def coordinator(self) -> int:
        """Return the id of the broker that coordinates this producer."""

        def found() -> Any:
            answer = self.client.call("FindCoordinator", 3, key=self.name, key_type=1)
            return answer.error_code == Code.NONE and answer

        return int(until(found, "a coordinator").node_id)

    def init(self, timeout_ms: int = 600_000, version: int = 5) -> int:
        def request() -> int:
            fields = {**self.fields, "transaction_timeout_ms": timeout_ms}
            answer = self.client.call("InitProducerId", version, **fields)
            if answer.error_code == Code.NONE:
                self.id, self.epoch = answer.producer_id, answer.producer_epoch
                self._sequences.clear()
            return int(answer.error_code)

        self.coordinator()
        return settled(request)

    def add(self, topic: str, partition: int = 0, version: int = 3) -> int:
        def request() -> int:
            fields = {**self.fields, "topics": [{"name": topic, "partitions": [partition]}]}
            fields = {f"v3_and_below_{name}": value for name, value in fields.items()}
            answer = self.client.call("AddPartitionsToTxn", version, **fields)
            [result] = answer.results_by_topic_v3_and_below[0].results_by_partition
            return int(result.partition_error_code)

        return settled(request)

    def add_group(self, group: str, version: int = 4) -> int:
        return self._call("AddOffsetsToTxn", version, group_id=group)

    def end(self, *, commit: bool, version: int = 4) -> int:
        return self._call("EndTxn", version, committed=commit)

    def batch(self, value: bytes, sequence: int) -> bytes:
        writer: Any = {"producer_id": self.id, "producer_epoch": self.epoch, "sequence": sequence}
        return batch(value, keys=[self.key], transactional=True, **writer)

    def produce(
        self,
        topic: str,
        value: bytes,
        partition: int = 0,
        *,
        version: int = 11,
        leader: Client | None = None,
    ) -> int:
        fields = produce_fields(
            topic, self.batch(value, self._sequences[topic, partition]), partition
        )
        answer = (leader or self.client).call(
            "Produce", version, transactional_id=self.name, **fields
        )
        code = int(answer.responses[0].partition_responses[0].error_code)
        self._sequences[topic, partition] += code == Code.NONE
        return code

    def write(self, topic: str, value: bytes, partition: int = 0) -> None:
        """Add the partition to the transaction, and store one record in it."""
        assert self.add(topic, partition) == Code.NONE
        assert self.produce(topic, value, partition) == Code.NONE

    def commit_offset(
        self, group: str, topic: str, offset: int, version: int = 4, **more: Any
    ) -> int:
        topics = [{"name": topic, "partitions": [{"committed_offset": offset}]}]
        fields = {**self.fields, "group_id": group, "topics": topics, **more}
        return settled(
            lambda: (
                self.client.call("TxnOffsetCommit", version, **fields)
                .topics[0]
                .partitions[0]
                .error_code
            )
        )

    def describe(self) -> Any:
        answer = self.client.call("DescribeTransactions", 0, transactional_ids=[self.name])
        return answer.transaction_states[0]

    def await_state(self, state: str) -> None:
        until(lambda: self.describe().transaction_state == state, f"the state {state}")

    def finish(self, *, commit: bool) -> None:
        """End the transaction, and wait for its markers."""
        assert self.end(commit=commit) == Code.NONE
        self.await_state("CompleteCommit" if commit else "CompleteAbort")

    def _call(self, api: str, version: int, **more: Any) -> int:
        return settled(lambda: self.client.call(api, version, **self.fields, **more).error_code)


def fetch_committed(client: Client, topic: str, offset: int = 0, partition: int = 0) -> Any:
    answer = client.call("Fetch", 12, isolation_level=1, **fetch_fields(topic, offset, partition))
    return answer.responses[0].partitions[0]


def committed_values(client: Client, topic: str, partition: int = 0) -> list[bytes]:
    """Return what a `read_committed` consumer gets from a partition now."""
    values: list[bytes] = []
    offset = 0
    while True:
        result = fetch_committed(client, topic, offset, partition)
        if not result.records:
            return values
        starts = sorted(
            (each.first_offset, each.producer_id) for each in result.aborted_transactions
        )
        aborting: set[int] = set()
        for each in batches_in(result.records):
            while starts and starts[0][0] <= each.last_offset:
                aborting.add(starts.pop(0)[1])
            if each.is_control_batch:
                aborting.discard(each.producer_id)
            elif each.producer_id not in aborting:
                values += [record.value for record in each]
            offset = each.last_offset + 1
