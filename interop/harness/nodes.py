"""A cluster with no ZooKeeper, started from KRaft's settings."""

from collections.abc import Sequence

from harness.lab import Lab
from harness.process import free_port
from harness.scripts import ours
from harness.servers import Broker, Settings
from harness.wait import until

BOTH = "broker,controller"


def nodes(
    lab: Lab, roles: Sequence[str] = (BOTH,) * 3, settings: Settings | None = None
) -> list[Broker]:
    """Prepare nodes 1, 2 and so on, one for each entry of `roles`. `start` starts them."""
    replicas = min(3, sum("broker" in role for role in roles)) or 1
    shared = {
        "zookeeper.connect": None,
        "controller.listener.names": "CONTROLLER",
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.replication.factor": replicas,
        **(settings or {}),
    }
    prepared = []
    for number, role in enumerate(roles, 1):
        own = {"broker.id": number, "node.id": number, "process.roles": role}
        prepared.append(lab.broker({**shared, **own}, zookeeper="none", start=False))
    introduce(prepared)
    return prepared


def introduce(cluster: Sequence[Broker]) -> None:
    """Give each node its listeners, on its present host, and the list of voters."""
    voters = {}
    for node in cluster:
        roles = str(node.settings["process.roles"])
        listeners = [f"PLAINTEXT://{node.address}"] if "broker" in roles else []
        if "controller" in roles:
            voters[node.settings["node.id"]] = address = f"{node.host}:{free_port()}"
            listeners.append(f"CONTROLLER://{address}")
        node.settings["listeners"] = ",".join(listeners)
    for node in cluster:
        node.settings["controller.quorum.voters"] = ",".join(f"{n}@{a}" for n, a in voters.items())
        node.zookeeper = ",".join(voters.values())


def start(cluster: Sequence[Broker]) -> None:
    """Start them together, since none is ready before a majority of the voters runs."""
    for node in cluster:
        node.launch()
    for node in cluster:
        node.await_output("  Data  ")


def controller_address(node: Broker) -> str:
    return str(node.settings["listeners"]).partition("CONTROLLER://")[2]


def quorum_status(cluster: Sequence[Broker]) -> dict[str, str]:
    """Return the fields of `describe --status`, or none while the quorum has no leader."""
    answer = ours(f"quorum --bootstrap-controller {cluster[0].zookeeper} describe --status")
    return status_fields(answer.output)


def status_fields(output: str) -> dict[str, str]:
    return {line.split(":")[0]: line.partition(":")[2].strip() for line in output.splitlines()}


def quorum_leader(cluster: Sequence[Broker]) -> Broker:
    leader = until(lambda: quorum_status(cluster).get("LeaderId"), "a quorum leader", pause=0.1)
    return cluster[int(leader) - 1]
