"""Writing, reading and trimming partitions."""

from kafka.record.legacy_records import LegacyRecordBatchBuilder

from differential.story import TIMEOUT_MS, UNKNOWN_ID, Story, step
from harness.batches import batch

# Without lz4, which kafka-python cannot read in format 0.
_CODECS = ("none", "none", "gzip", "snappy", "zstd")


class Records(Story):
    def begin(self):
        super().begin()
        self.strict = f"{self.name}-strict"
        # It is never cleaned: no segment of it rolls.
        self.create(self.strict, cleanup_policy="compact", max_message_bytes="300")
        self.ids = {name: self.client.metadata(name).topic_id for name in (self.topic, self.strict)}
        self.producer_id = self.client.new_producer_id()
        self.sequence = 0

    def partitions(self):
        return super().partitions(self.topic, self.topic, self.topic, self.strict)

    def offset(self):
        return self.pick(0, 0, 0, 1, 2, 3, 5, 8, 1000, -1, -5)

    def epoch(self):
        return self.usually(self.pick(-1, 0), 1, -2)

    def records(self, version):
        count = self.pick(1, 2, 3)
        values = [
            self.usually(b"value", None, b"", self.random.randbytes(400)) for _ in range(count)
        ]
        keys = [self.usually(b"key", None) for _ in values]
        times = [self.random.randrange(1000, 1010) for _ in values]
        if self.usually(version < 3, version >= 3):
            builder = LegacyRecordBatchBuilder(self.pick(0, 1), self.pick(0, 0, 1, 2), 1 << 20)
            for offset, record in enumerate(zip(times, keys, values, strict=True)):
                builder.append(offset, *record)
            data = bytes(builder.build())
        else:
            options = {"keys": keys, "timestamps": times, "codec": self.pick(*_CODECS)}
            if self.pick(True, False, False):
                options["producer_id"] = self.producer_id
                options["producer_epoch"] = self.usually(1, 0, 2, -1)
                options["sequence"] = self.usually(self.sequence, 0, self.sequence + 5, -1)
                self.sequence += count
            claimed = self.usually(count, count, count + 1, count - 1)
            data = batch(*values, claimed_count=claimed, **options)
        damaged = data[:-1] + bytes([data[-1] ^ 1])
        return self.usually(data, damaged, data[:-3], data[:10], data + data, data + b"\0", b"")

    @step(8)
    def produce(self):
        version = self.version("Produce")
        topics = [
            {
                "name": topic,
                "partition_data": [{"index": i, "records": self.records(version)} for i in indexes],
            }
            for topic, indexes in self.partitions()
        ]
        acks = self.usually(self.pick(-1, 1), 1, 2, -2)
        self.ask("Produce", version, acks=acks, timeout_ms=TIMEOUT_MS, topic_data=topics)

    @step(8)
    def fetch(self):
        def wanted(index):
            return {
                "partition": index,
                "fetch_offset": self.offset(),
                "current_leader_epoch": self.epoch(),
                "last_fetched_epoch": self.usually(-1, 0, 3),
                "partition_max_bytes": self.usually(1 << 20, 0, 1),
            }

        topics = [
            {
                "topic": topic,
                "topic_id": self.ids.get(topic, UNKNOWN_ID),
                "partitions": [wanted(index) for index in indexes],
            }
            for topic, indexes in self.partitions()
        ]

        def keep(answer):
            """Kafka names a topic again for the partitions that it refuses."""
            first = {}
            for each in answer.responses:
                merged = first.setdefault(getattr(each, "topic", None) or each.topic_id, each)
                merged.partitions += each.partitions if merged is not each else []
            named = [topic.get("topic_id" if version >= 13 else "topic") for topic in topics]
            answer.responses = [first[name] for name in dict.fromkeys(named) if name in first]

        version = self.version("Fetch")
        session_id, session_epoch = self.usually((0, -1), (12345, 1), (12345, -1), (0, 3))
        self.ask(
            "Fetch",
            version,
            keep=keep,
            topics=self.usually(topics, topics, []),
            max_bytes=self.usually(1 << 20, 0, 1),
            isolation_level=self.pick(0, 1),
            session_id=session_id,
            session_epoch=session_epoch,
        )

    @step(4)
    def list_offsets(self):
        version = self.version("ListOffsets")
        # By time, version 0 goes by the clock of the segments' files.
        times = (-1, -2, *([-3, -4, -5, -9, 0, 1003, 1007, 5000] if version else []))

        def wanted(index):
            return {
                "partition_index": index,
                "timestamp": self.pick(*times),
                "current_leader_epoch": self.epoch(),
                "max_num_offsets": self.pick(0, 1, 1, 5),
            }

        topics = [
            {"name": topic, "partitions": [wanted(i) for i in indexes * self.usually(1, 1, 2)]}
            for topic, indexes in self.partitions()
        ]
        level = self.pick(0, 1)
        self.ask("ListOffsets", version, replica_id=-1, isolation_level=level, topics=topics)

    @step(2)
    def offset_for_leader_epoch(self):
        def wanted(index):
            epochs = {"current_leader_epoch": self.epoch(), "leader_epoch": self.pick(-1, 0, 0, 1)}
            return {"partition": index, **epochs}

        topics = [
            {"topic": topic, "partitions": list(map(wanted, indexes))}
            for topic, indexes in self.partitions()
        ]
        self.ask("OffsetForLeaderEpoch", topics=topics)

    @step()
    def delete_records(self):
        topics = [
            {
                "name": topic,
                "partitions": [{"partition_index": i, "offset": self.offset()} for i in indexes],
            }
            for topic, indexes in self.partitions()
        ]
        self.ask("DeleteRecords", topics=topics, timeout_ms=TIMEOUT_MS)

    @step()
    def describe_producers(self):
        topics = [{"name": topic, "partition_indexes": each} for topic, each in self.partitions()]
        self.ask("DescribeProducers", topics=topics)
