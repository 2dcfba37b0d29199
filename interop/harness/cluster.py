"""Several brokers seen as one cluster: who leads what, and requests that find their broker."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from kazoo.client import KazooClient
from kazoo.exceptions import ConnectionLoss, NoNodeError, SessionExpiredError
from kazoo.retry import KazooRetry

from harness.batches import batch, batches_in
from harness.client import fresh_name
from harness.codes import Code
from harness.servers import Broker, addresses
from harness.wait import DEADLINE_SECONDS, until


@dataclass(frozen=True)
class State:
    """A partition, as its znodes have it. Without a leader, that is -1."""

    replicas: list[int]
    leader: int
    isr: set[int]


class Cluster:
    def __init__(self, brokers: Sequence[Broker], *, session_seconds: float = 30) -> None:
        self.brokers = {int(str(broker.settings["broker.id"])): broker for broker in brokers}
        self.address = addresses(brokers)
        promptly = KazooRetry(max_tries=-1, max_delay=0.2)
        self.tree = KazooClient(brokers[0].zookeeper, session_seconds, connection_retry=promptly)

    def __enter__(self) -> Self:
        self.tree.start(DEADLINE_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        self.tree.stop()
        self.tree.close()

    def znode(self, path: str) -> Any:
        """Return the latest JSON in a znode, or None if there is no such znode."""
        found = self._read(path, self.tree.get)
        return found and json.loads(found[0])

    def children(self, path: str) -> list[str]:
        return list(self._read(path, self.tree.get_children) or [])

    def registered(self) -> set[int]:
        return set(map(int, self.children("/brokers/ids")))

    def controller(self) -> int:
        return int(until(lambda: self.znode("/controller"), "a controller")["brokerid"])

    def await_agreement(self) -> int:
        """Wait until every broker lists all, and names the elected controller. Return that."""

        def agreed() -> list[int]:
            named = await_agreement(list(self.brokers.values()))
            return [named] if named == self.controller() else []

        return until(agreed, "the brokers to name the elected controller")[0]

    def state(self, topic: str, partition: int = 0) -> State:
        path = f"/brokers/topics/{topic}"
        state = until(lambda: self.znode(f"{path}/partitions/{partition}/state"), "a state znode")
        replicas = self.znode(path)["partitions"][str(partition)]
        return State(replicas, state["leader"], set(state["isr"]))

    def states(self, topic: str) -> list[State]:
        count = len(self.znode(f"/brokers/topics/{topic}")["partitions"])
        return [self.state(topic, partition) for partition in range(count)]

    def await_state(self, topic: str, partition: int = 0, **expected: object) -> None:
        """Wait until those fields of `State` have those values."""

        def reached() -> bool:
            return expected.items() <= vars(self.state(topic, partition)).items()

        until(reached, f"{topic}-{partition} to have {expected}")

    def revive(self, *numbers: int) -> None:
        """Resume or start those brokers, or else all, and wait until they are registered."""
        for number in numbers or self.brokers:
            broker = self.brokers[number]
            if broker.running:
                broker.resume()
            else:
                # Kafka refuses to start until its old session has expired.
                self.await_registration(number, present=False)
                broker.start()
            self.await_registration(number)

    def await_registration(self, broker: int, *, present: bool = True) -> None:
        what = f"broker {broker} to {'register' if present else 'lose its registration'}"
        until(lambda: (broker in self.registered()) == present, what)

    def ask_controller(self, api_name: str, version: int, /, **fields: Any) -> Any:
        def answered() -> Any:
            with suppress(ConnectionError), self.brokers[self.controller()].connect() as client:
                answer = client.call(api_name, version, **{"timeout_ms": 60_000, **fields})
                return Code.NOT_CONTROLLER not in error_codes(answer) and answer
            return None

        return until(answered, f"the controller to answer {api_name}")

    def create_topic(
        self, *replicas: Sequence[int], configs: Mapping[str, object] | None = None
    ) -> str:
        """Create a topic with a fresh name, and one partition for each list of replicas."""
        assignments = [{"partition_index": i, "broker_ids": ids} for i, ids in enumerate(replicas)]
        return self._create(-1, -1, configs, assignments)

    def place_topic(self, partitions: int, replication_factor: int) -> str:
        """Create a topic with a fresh name, wherever the controller puts it."""
        return self._create(partitions, replication_factor, None, [])

    def reassign(self, topic: str, replicas: Sequence[int] | None, partition: int = 0) -> int:
        """Start a reassignment, or cancel it with None. Return the error code."""
        move = {"partition_index": partition, "replicas": replicas}
        topics = [{"name": topic, "partitions": [move]}]
        answer = self.ask_controller("AlterPartitionReassignments", 0, topics=topics)
        return int(answer.error_code or answer.responses[0].partitions[0].error_code)

    def elect(self, topic: str, partitions: Sequence[int] = (0,), *, unclean: bool = False) -> Any:
        """Ask for an election, and return each partition's error code."""
        wanted = [{"topic": topic, "partitions": partitions}]
        answer = self.ask_controller(
            "ElectLeaders", 2, election_type=int(unclean), topic_partitions=wanted
        )
        results = answer.replica_election_results
        return [result.error_code for each in results for result in each.partition_result]

    def write(self, topic: str, *values: bytes, partition: int = 0, **options: Any) -> int:
        """Store one batch at `acks=all` on whichever broker leads, and return its first offset."""
        records = batch(*values, **options)

        def stored() -> Any:
            if leader := self.brokers.get(self.state(topic, partition).leader):
                with suppress(ConnectionError), leader.connect() as client:
                    result = client.produce(topic, records, partition)
                    return result.error_code == Code.NONE and result
            return None

        return int(until(stored, f"{topic}-{partition} to take a write").base_offset)

    def stored(self, broker: int, topic: str, partition: int = 0) -> list[Any]:
        """Return the whole batches in a replica's files."""
        files = self.brokers[broker].directory.glob(f"data*/{topic}-{partition}/*.log")
        return [each for file in sorted(files) for each in batches_in(file.read_bytes())]

    def values(self, broker: int, topic: str, partition: int = 0) -> list[bytes]:
        return [record.value for each in self.stored(broker, topic, partition) for record in each]

    def _create(
        self, count: int, factor: int, configs: Mapping[str, object] | None, assignments: Any
    ) -> str:
        name = fresh_name("topic")
        topic = {
            "name": name,
            "num_partitions": count,
            "replication_factor": factor,
            "assignments": assignments,
            "configs": [{"name": k, "value": str(v)} for k, v in (configs or {}).items()],
        }

        def created() -> bool:
            [result] = self.ask_controller("CreateTopics", 7, topics=[topic]).topics
            # The controller may not yet know of a broker that has just started.
            assert result.error_code in (Code.NONE, Code.INVALID_REPLICATION_FACTOR), result
            return bool(result.error_code == Code.NONE)

        until(created, f"enough brokers for {name}")
        self.state(name, max(count, len(assignments)) - 1)
        return name

    def _read(self, path: str, read: Any) -> Any:
        def attempt() -> list[Any]:
            try:
                self.tree.sync(path)
                return [read(path)]
            except NoNodeError:
                return [None]
            except (ConnectionLoss, SessionExpiredError):
                return []

        return until(attempt, "ZooKeeper to answer")[0]


def await_agreement(brokers: Sequence[Broker]) -> int:
    """Wait until these brokers list just each other, and name one controller. Return that.

    A broker is ready before the others know of it, and until then a new topic's ISR lacks it.
    """
    ids = {int(str(broker.settings["broker.id"])) for broker in brokers}

    def agreed() -> list[int]:
        named = set()
        for broker in brokers:
            with broker.connect() as client:
                view = client.call("Metadata", 1, topics=[])
            if {each.node_id for each in view.brokers} != ids:
                return []
            named.add(view.controller_id)
        return list(named & ids) if len(named) == 1 else []

    return until(agreed, f"brokers {sorted(ids)} to know each other and one controller")[0]


def error_codes(answer: Any) -> set[int]:
    """Return the error codes at every depth of a response."""
    if isinstance(answer, list):
        return {code for item in answer for code in error_codes(item)}
    fields = getattr(answer, "__dict__", {})
    return {fields.get("error_code", Code.NONE), *error_codes([*fields.values()])}
