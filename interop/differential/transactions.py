"""One transactional producer, with its records and offsets."""

from collections import Counter

from differential.story import Story, step
from harness.batches import batch
from harness.client import LATEST, fetch_fields, produce_fields
from harness.codes import Code

_STRANGER = 1 << 40


class Transactions(Story):
    def begin(self):
        super().begin()
        self.id, self.epoch = -1, -1
        self.sequences, self.written = Counter(), set()
        self.group = f"{self.name}-group"
        self.start(transactional_id=self.name, transaction_timeout_ms=600_000)

    def start(self, **fields):
        version = self.version("InitProducerId")
        answer = self.ask("InitProducerId", version, **fields)
        self.await_markers()
        # Kafka has the client repeat the request after the abort. zooka holds its answer back.
        if answer.error_code == Code.CONCURRENT_TRANSACTIONS:
            self.transcript.pop()
            answer = self.ask("InitProducerId", version, **fields)
        if answer.error_code == Code.NONE and fields["transactional_id"] == self.name:
            self.id, self.epoch = answer.producer_id, answer.producer_epoch
            self.sequences.clear()

    def await_markers(self):
        def done():
            answer = self.client.call("DescribeTransactions", 0, transactional_ids=[self.name])
            return not answer.transaction_states[0].transaction_state.startswith("Prepare")

        self.settle(done)
        self.written.clear()

    def sender(self):
        right = {
            "transactional_id": self.name,
            "producer_id": self.id,
            "producer_epoch": self.epoch,
        }
        wrong = (
            {"transactional_id": f"{self.name}-unknown"},
            {"transactional_id": ""},
            {"producer_id": _STRANGER},
            {"producer_epoch": self.epoch - 1},
            {"producer_epoch": self.epoch + 1},
        )
        return {**right, **self.usually({}, *wrong)}

    @step(2)
    def init(self):
        known = self.pick((-1, -1), (self.id, self.epoch))
        odd = ((self.id, self.epoch - 1), (self.id, -1), (-1, 0), (_STRANGER, 0))
        producer_id, epoch = self.usually(known, *odd)
        fields = {
            "transactional_id": self.usually(self.name, None, ""),
            "transaction_timeout_ms": self.usually(600_000, 0, -1, 1 << 30),
            "producer_id": producer_id,
            "producer_epoch": epoch,
        }
        self.start(**fields)

    @step(5)
    def add_partitions(self):
        topics = [{"name": topic, "partitions": each} for topic, each in self.partitions()]
        fields = {**self.sender(), "topics": topics}
        old = {f"v3_and_below_{name}": value for name, value in fields.items()}
        new = [{**fields, "verify_only": self.pick(False, False, True)}]
        self.ask("AddPartitionsToTxn", **old, transactions=new)

    @step(6)
    def produce(self):
        sender, partition = self.sender(), self.pick(0, 0, 1)
        # Before its first write, Kafka holds a producer to the lowest sequence number that it has
        # refused for any reason. zooka does so only where the client will send that batch again.
        right = (self.sequences[partition], True)
        wrong = [(0, True), (50, True), (right[0], False)] if partition in self.written else [right]
        sequence, transactional = self.usually(right, *wrong)
        records = batch(
            b"value",
            timestamps=[1000],
            producer_id=sender["producer_id"],
            producer_epoch=sender["producer_epoch"],
            sequence=sequence,
            transactional=transactional,
        )
        answer = self.ask(
            "Produce",
            self.random.randrange(3, 12),
            transactional_id=self.usually(sender["transactional_id"], None),
            **produce_fields(self.topic, records, partition),
        )
        [result] = answer.responses[0].partition_responses
        if result.error_code == Code.NONE and (sequence, transactional) == right:
            self.sequences[partition] += 1
            self.written.add(partition)

    @step(2)
    def add_offsets(self):
        self.ask("AddOffsetsToTxn", **self.sender(), group_id=self.group)

    @step(3)
    def commit_offsets(self):
        offset = {
            "committed_offset": self.random.randrange(100),
            "committed_metadata": self.usually("note", None, "x" * 4097),
        }
        topics = [
            {"name": topic, "partitions": [{"partition_index": i, **offset} for i in indexes]}
            for topic, indexes in self.partitions()
        ]
        member = self.usually({}, {"member_id": "stranger"}, {"generation_id": 3})
        self.ask("TxnOffsetCommit", **self.sender(), **member, group_id=self.group, topics=topics)

    @step(3)
    def end(self):
        self.ask("EndTxn", **self.sender(), committed=self.pick(True, False))
        self.await_markers()

    @step()
    def write_markers(self):
        """Only those that end nothing: the coordinator would not know of it."""
        topics = [{"name": f"{self.name}-none", "partition_indexes": [0]}]
        marker = {"producer_id": self.id, "transaction_result": True, "topics": topics}
        self.ask("WriteTxnMarkers", markers=[marker])

    @step(3)
    def read(self):
        level = {"isolation_level": self.pick(0, 1, 1)}
        self.ask("Fetch", self.random.randrange(4, 13), **level, **fetch_fields(self.topic))
        topics = [{"name": self.topic, "partitions": [{"timestamp": LATEST}]}]
        self.ask("ListOffsets", self.random.randrange(2, 10), replica_id=-1, **level, topics=topics)

    @step(2)
    def fetch_offsets(self):
        topics = self.pick(None, [{"name": self.topic, "partition_indexes": [0, 1]}])
        stable = self.pick(True, False)
        self.ask("OffsetFetch", 7, group_id=self.group, topics=topics, require_stable=stable)

    @step(2)
    def describe(self):
        names = self.usually([self.name], [], [""], [f"{self.name}-unknown"])
        self.ask("DescribeTransactions", transactional_ids=names)
        self.ask("DescribeProducers", topics=[{"name": self.topic, "partition_indexes": [0]}])

    @step()
    def list_transactions(self):
        def keep(answer):
            states = answer.transaction_states
            answer.transaction_states = [s for s in states if s.transactional_id == self.name]

        states = self.some("Ongoing", "Empty", "CompleteCommit", "ongoing", "Dead", "odd")
        self.ask(
            "ListTransactions",
            state_filters=self.pick([], states),
            producer_id_filters=self.pick([], [self.id], [_STRANGER]),
            duration_filter=self.pick(-1, -1, 3_600_000),
            keep=keep,
        )
