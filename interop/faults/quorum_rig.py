"""The servers of a fault run with no ZooKeeper: four brokers, of which three are the voters."""

import json
from collections.abc import Sequence

from faults.rig import Rig
from harness import nodes
from harness.servers import Broker, Server
from harness.wait import until


class QuorumRig(Rig):
    def start_in_turn(self, brokers: Sequence[Broker]) -> None:
        nodes.start(brokers)

    def zookeeper_leader(self) -> Server:
        return nodes.quorum_leader(self.brokers)

    def await_whole(self) -> None:
        """A voter that lost its disk counts again only once it has its vote back."""

        def all_vote() -> bool:
            self.check_running()
            voters = nodes.quorum_status(self.brokers).get("CurrentVoters", "[]")
            return len(json.loads(voters)) == len(self.zookeepers)

        until(all_vote, "every voter to have its vote", pause=0.2)
        super().await_whole()

    def _prepare(self, settings: dict[str, object]) -> tuple[Sequence[Server], Sequence[Broker]]:
        brokers = nodes.nodes(self._lab, [*[nodes.BOTH] * 3, "broker"], settings)
        for broker in brokers:
            self._house(broker)
        nodes.introduce(brokers)
        return brokers[:3], brokers
