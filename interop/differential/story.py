"""One seeded sequence of requests to one broker, and the transcript of its answers."""

from dataclasses import dataclass
from random import Random
from types import SimpleNamespace
from typing import Any

from harness import schema
from harness.batches import batches_in
from harness.codes import Code
from harness.wait import until

TIMEOUT_MS = 60_000
UNKNOWN_ID = b"no such topic id"
# Free text, and what depends on the machine or the clock. For a number, its sign still counts.
_TEXTS = {"error_message", "batch_index_error_message", "documentation", "cluster_id", "log_dir"}
_NUMBERS = {"port", "total_bytes", "usable_bytes", "transaction_start_time_ms", "last_timestamp"}
# Each server makes these up. They are compared by the order in which they first appear.
_ALIASED = {"topic_id", "member_id", "leader", "producer_id"}
_NOBODY = (-1, "", bytes(16))


@dataclass(frozen=True)
class Exchange:
    api: str
    version: int
    request: dict[str, Any]
    answer: Any


def step(weight=1):
    """Mark a method as a step that a story may take, and say how often."""

    def mark(method):
        method.weight = weight
        return method

    return mark


class Story:
    """Has its own topics, groups and ids. A step ends only when its effects can be seen."""

    def __init__(self, broker, seed):
        self.broker = broker
        self.name = f"{type(self).__name__.lower()}-{seed}"
        self.random = Random(self.name)
        self.client = broker.connect()
        self.transcript = []
        self._aliases = {}

    def begin(self):
        self.topic = f"{self.name}-topic"
        self.create(self.topic)

    def tell(self, length):
        steps = [each for each in vars(type(self)).values() if hasattr(each, "weight")]
        plot = self.random.choices(steps, [each.weight for each in steps], k=length)
        self.begin()
        for number, each in enumerate(plot):
            self.random.seed(f"{self.name} {number}")
            each(self)
        self.client.close()
        return self.transcript

    def create(self, topic, **configs):
        """Create a topic of two partitions, outside the transcript."""
        settings = [{"name": key.replace("_", "."), "value": v} for key, v in configs.items()]
        new = {"name": topic, "num_partitions": 2, "replication_factor": 1, "configs": settings}
        [result] = self.client.call("CreateTopics", 7, topics=[new], timeout_ms=TIMEOUT_MS).topics
        assert result.error_code == Code.NONE, result
        self.client.await_topic(topic, 2)

    def usually(self, right, *wrong):
        return right if self.random.random() < 0.85 else self.pick(*wrong)

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, *choices):
        """Return mostly one of them, at times none or several."""
        return self.random.sample(choices, min(len(choices), self.pick(0, 1, 1, 1, 1, 1, 2, 2, 3)))

    def version(self, api):
        return self.pick(*schema.apis()[api].request.versions)

    def partitions(self, *topics):
        """Return pairs of a topic and its partitions, of which a few do not exist."""
        first = self.usually(self.pick(*topics or [self.topic]), f"{self.name}-none", "bad name")
        second = [(f"{self.name}-absent", [0])] * self.usually(0, 1)
        return [(first, self.usually([self.pick(0, 0, 1)], [0, 1], [7], [-1], [0, 7])), *second]

    def ask(self, api, version=None, /, *, keep=None, **fields):
        """Send a request and note its answer, or what `keep` leaves of it. None is a hang-up."""
        version = self.version(api) if version is None else version
        try:
            answer = self.client.call(api, version, **fields)
        except ConnectionError:
            self.client.close()
            self.client, answer = self.broker.connect(), None
        if answer and keep:
            keep(answer)
        self.transcript.append(Exchange(api, version, fields, self._plain(answer) or "hang-up"))
        return answer

    def settle(self, probe):
        until(probe, f"the effects of {self.transcript[-1]}", seconds=30, pause=0.005)

    def _plain(self, value, name=""):
        if isinstance(value, SimpleNamespace):
            return {key: self._plain(each, key) for key, each in vars(value).items()}
        if isinstance(value, list):
            if name in ("topics", "responses"):
                value = sorted(value, key=lambda each: getattr(each, "name", None) or "")
            return [self._plain(each) for each in value]
        if name in _TEXTS:
            return "text"
        if name in _NUMBERS:
            return min(value, 1)
        if name in _ALIASED and value not in _NOBODY:
            return self._aliases.setdefault(value, f"{name} {len(self._aliases)}")
        if name == "records" and value:
            return tuple(
                (each.magic, record.offset, record.timestamp, record.key, record.value)
                for each in batches_in(value)
                for record in each
                # A marker has the broker's time.
                if not (each.magic == 2 and each.is_control_batch)
            )
        return value
