"""Kafka's stock files and the variables of container images start zooka as they are."""

import pytest

from harness import programs
from harness.client import Client
from harness.process import free_port, run
from harness.servers import LOOPBACK, four_letters
from harness.wait import until

pytestmark = pytest.mark.zooka_only

# The keys of Kafka 3.9's config/ directory, with its values but for paths and ports.
STOCK_ZOOKEEPER = "dataDir={}\nclientPort={}\nmaxClientCnxns=0\nadmin.enableServer=false\n"
STOCK_SERVER = """
broker.id=0
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs={}
num.partitions=1
num.recovery.threads.per.data.dir=1
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=168
log.retention.check.interval.ms=300000
zookeeper.connect=localhost:{}
zookeeper.connection.timeout.ms=18000
group.initial.rebalance.delay.ms=0
"""


def start(lab, *words, env=None):
    any_console = {"KAFKA_CONSOLE_LISTENER": f"{LOOPBACK}:0"}
    process = lab.spawn(words[0], [programs.zooka(), *words], {**any_console, **(env or {})})
    process.await_output("  ZooKeeper  ")
    return process


def use(address):
    """Return the id and the address that the broker advertises."""
    with Client(address) as client:
        topic = client.create_topic()
        client.write(topic, b"hello")
        client.await_coordinator("group")
        [listed] = client.call("Metadata", 12).brokers
        return listed.node_id, f"{listed.host}:{listed.port}"


@pytest.mark.parametrize("variable", ["SERVER_JVMFLAGS", "KAFKA_OPTS", "JAVA_TOOL_OPTIONS"])
def test_a_keeper_takes_switches_wherever_java_does(own_lab, variable):
    keeper = own_lab.zookeeper({"4lw.commands.whitelist": None}, kind="keeper", start=False)
    keeper.env[variable] = "-Dzookeeper.4lw.commands.whitelist=srvr,ruok"
    assert four_letters(keeper.start().port, "ruok") == "imok"


def test_the_stock_files(own_lab, tmp_path):
    port, address = free_port(), f"{LOOPBACK}:{free_port()}"
    zookeeper, server = tmp_path / "zookeeper.properties", tmp_path / "server.properties"
    zookeeper.write_text(STOCK_ZOOKEEPER.format(tmp_path / "zookeeper", port))
    server.write_text(STOCK_SERVER.format(tmp_path / "kafka-logs", port))
    keeper = start(
        own_lab,
        "keeper",
        zookeeper,
        env={"SERVER_JVMFLAGS": f"-Dzookeeper.clientPortAddress={LOOPBACK}"},
    )
    start(own_lab, "start", server, "--override", f"listeners=PLAINTEXT://{address}")
    assert use(address) == (0, address)
    assert "WARN" not in keeper.stderr()


@pytest.mark.parametrize("prefix", ["KAFKA_", "KAFKA_CFG_"])
def test_a_compose_file_of_one_zookeeper_and_one_broker(own_lab, tmp_path, prefix):
    port, address = free_port(), f"{LOOPBACK}:{free_port()}"
    zookeeper = {
        "CLIENT_PORT": port,
        "CLIENT_PORT_ADDRESS": LOOPBACK,
        "DATA_DIR": tmp_path / "tree",
    }
    start(own_lab, "keeper", env={f"ZOOKEEPER_{key}": str(it) for key, it in zookeeper.items()})
    broker = {
        "BROKER_ID": 5,
        "ZOOKEEPER_CONNECT": f"{LOOPBACK}:{port}",
        "LISTENERS": f"INSIDE://{address}",
        "LISTENER_SECURITY_PROTOCOL_MAP": "INSIDE:PLAINTEXT",
        "INTER_BROKER_LISTENER_NAME": "INSIDE",
        "OFFSETS_TOPIC_REPLICATION_FACTOR": 1,
        "LOG_DIRS": tmp_path / "logs",
    }
    env = {f"{prefix}{key}": str(value) for key, value in broker.items()}
    start(own_lab, "start", env={**env, "KAFKA_HEAP_OPTS": "-Xmx1g"})
    assert use(address) == (5, address)
    until((tmp_path / "logs/__consumer_offsets-49").is_dir, "the last partition of the offsets")
    assert "Every broker runs zooka" in run([programs.zooka(), "migrate", "status"], env=env).stdout


def test_an_ensemble_from_the_variables_of_dockers_image(own_lab, tmp_path):
    ports = {number: free_port() for number in (1, 2, 3)}
    servers = " ".join(
        f"server.{number}={LOOPBACK}:{free_port()}:{free_port()};{LOOPBACK}:{port}"
        for number, port in ports.items()
    )
    for number in ports:
        own = {"ZOO_MY_ID": str(number), "ZOO_DATA_DIR": str(tmp_path / str(number))}
        start(own_lab, "keeper", env={**own, "ZOO_SERVERS": servers})

    def modes():
        return sorted(
            four_letters(port, "srvr").partition("Mode: ")[2][:6] for port in ports.values()
        )

    until(lambda: modes() == ["follow", "follow", "leader"], "the ensemble to form")
