"""The requests that most tests need, each for one partition or group on one broker."""

import secrets
from collections.abc import Mapping
from typing import Any

from harness import schema
from harness.batches import batch, batches_in, records_in
from harness.codes import Code
from harness.connection import Connection
from harness.wait import until

EARLIEST, LATEST, MAX_TIMESTAMP = -2, -1, -3


def fresh_name(prefix: str) -> str:
    """Return a topic or group name that no other test on a shared broker uses."""
    return f"{prefix}-{secrets.token_hex(4)}"


def produce_fields(topic: str, records: bytes, partition: int = 0, acks: int = -1) -> Any:
    data = [{"name": topic, "partition_data": [{"index": partition, "records": records}]}]
    return {"acks": acks, "timeout_ms": 30_000, "topic_data": data}


def fetch_fields(topic: str | bytes, offset: int = 0, partition: int = 0, **more: Any) -> Any:
    """Name the topic by its name, or from Fetch v13 by its id."""
    wanted = {"partition": partition, "fetch_offset": offset, "partition_max_bytes": 1 << 20}
    naming = "topic" if isinstance(topic, str) else "topic_id"
    return {"topics": [{naming: topic, "partitions": [{**wanted, **more}]}]}


class Client(Connection):
    def offered(self) -> dict[str, range]:
        """Return the versions that the broker offers of each request."""
        names = {api.key: api.name for api in schema.apis().values()}
        return {
            names[entry.api_key]: range(entry.min_version, entry.max_version + 1)
            for entry in self.call("ApiVersions", 0).api_keys
        }

    def metadata(self, topic: str, *, create: bool = False, version: int = 12) -> Any:
        wanted = [{"name": topic}]
        answer = self.call("Metadata", version, topics=wanted, allow_auto_topic_creation=create)
        return answer.topics[0]

    def topic_names(self) -> set[str]:
        return {topic.name for topic in self.call("Metadata", 12, topics=None).topics}

    def create_topic(self, partitions: int = 1, configs: Mapping[str, object] | None = None) -> str:
        """Create a topic with one replica and a fresh name, and wait until it takes records."""
        name = fresh_name("topic")
        topic = {
            "name": name,
            "num_partitions": partitions,
            "replication_factor": 1,
            "configs": [{"name": k, "value": str(v)} for k, v in (configs or {}).items()],
        }

        def created() -> bool:
            [result] = self.call("CreateTopics", 7, topics=[topic], timeout_ms=60_000).topics
            assert result.error_code in (Code.NONE, Code.NOT_CONTROLLER), result
            return bool(result.error_code == Code.NONE)

        until(created, "a controller")
        self.await_topic(name, partitions)
        return name

    def await_topic(self, topic: str, partitions: int = 1) -> None:
        """Wait until this broker lists that many partitions, and leads them."""

        def served() -> bool:
            return len(self.metadata(topic).partitions) == partitions and all(
                self.list_offset(topic, LATEST, index).error_code == Code.NONE
                for index in range(partitions)
            )

        until(served, f"{topic} to have {partitions} partitions with a leader")

    def produce(
        self, topic: str, records: bytes, partition: int = 0, *, acks: int = -1, version: int = 11
    ) -> Any:
        answer = self.call("Produce", version, **produce_fields(topic, records, partition, acks))
        return answer.responses[0].partition_responses[0]

    def write(self, topic: str, *values: bytes | None, partition: int = 0, **options: Any) -> int:
        """Store one batch, and return its first offset. The options are those of `batch`."""
        result = self.produce(topic, batch(*values, **options), partition)
        assert result.error_code == Code.NONE, result
        return int(result.base_offset)

    def fetch(
        self,
        topic: str | bytes,
        offset: int = 0,
        partition: int = 0,
        *,
        version: int = 12,
        **more: Any,
    ) -> Any:
        answer = self.call("Fetch", version, **fetch_fields(topic, offset, partition, **more))
        assert getattr(answer, "error_code", Code.NONE) == Code.NONE, answer
        return answer.responses[0].partitions[0]

    def read(self, topic: str, partition: int = 0) -> list[Any]:
        """Return all the records of a partition."""
        records: list[Any] = []
        offset = self.list_offset(topic, EARLIEST, partition).offset
        while True:
            result = self.fetch(topic, offset, partition)
            assert result.error_code == Code.NONE, result
            if offset >= result.high_watermark:
                return records
            records += records_in(result.records)
            # Compaction can leave a batch without its last records, or without any.
            last = batches_in(result.records)[-1]
            offset = (last.last_offset if last.magic == 2 else records[-1].offset) + 1

    def values(self, topic: str, partition: int = 0) -> list[bytes]:
        return [record.value for record in self.read(topic, partition)]

    def list_offset(self, topic: str, time: int, partition: int = 0, *, version: int = 9) -> Any:
        wanted = [
            {"name": topic, "partitions": [{"partition_index": partition, "timestamp": time}]}
        ]
        answer = self.call("ListOffsets", version, replica_id=-1, topics=wanted)
        return answer.topics[0].partitions[0]

    def new_producer_id(self) -> int:
        def granted() -> Any:
            answer = self.call("InitProducerId", 4, transactional_id=None)
            return answer.error_code == Code.NONE and answer

        return int(until(granted, "a producer id").producer_id)

    def await_coordinator(self, group: str) -> None:
        """Wait until this broker coordinates the group, and has loaded its offsets."""

        def loaded() -> bool:
            return bool(
                self.call("FindCoordinator", 3, key=group).error_code == Code.NONE
                and self.call("OffsetFetch", 7, group_id=group).error_code == Code.NONE
            )

        until(loaded, f"a coordinator for {group}")

    def commit(self, group: str, topic: str, offset: int, *, version: int = 8, **more: Any) -> int:
        """Commit an offset for partition 0, and return the error code."""
        topics = [{"name": topic, "partitions": [{"committed_offset": offset}]}]
        answer = self.call("OffsetCommit", version, group_id=group, topics=topics, **more)
        return int(answer.topics[0].partitions[0].error_code)

    def committed(self, group: str, topic: str, partition: int = 0, *, version: int = 7) -> int:
        wanted = [{"name": topic, "partition_indexes": [partition]}]
        answer = self.call("OffsetFetch", version, group_id=group, topics=wanted)
        return int(answer.topics[0].partitions[0].committed_offset)
