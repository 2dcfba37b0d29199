"""Settings that protect the keeper, wherever they are given, and the embedded keeper's guard."""

import json
import stat
import urllib.error
import urllib.request

import pytest

from harness import nodes, programs
from harness.keeper_requests import OPEN
from harness.process import free_port, run
from harness.secured import Security
from harness.servers import LOOPBACK, four_letters
from harness.wait import until
from harness.zookeeper_wire import Op, Session

pytestmark = pytest.mark.zooka_only

NO_AUTH = -102
AUTHENTICATION_REQUIRED = -124
REQUIRE_SASL = "-Dzookeeper.sessionRequireClientSASLAuth=true"
CHECK_REVOCATION = "-Dcom.sun.net.ssl.checkRevocation=true"


def run_zooka(*arguments, **options):
    return run([programs.zooka(), *arguments], check=False, **options)


def write_jaas_file(directory):
    module = "org.apache.zookeeper.server.auth.DigestLoginModule required"
    (path := directory / "jaas.conf").write_text(f'Server {{ {module} user_kafka="secret"; }};')
    return path


def create_anonymously(keeper):
    return Session(keeper.port).call(Op.CREATE, "/anonymous", None, [OPEN], 0).code


def get_start_error(server):
    server.launch()
    until(lambda: not server.running or "is ready" in server.stdout(), "the outcome of the start")
    assert not server.running
    assert server.wait() == 1
    return server.stderr()


@pytest.mark.parametrize(("value", "expected"), [("yes", 0), ("true", NO_AUTH), ("YES", NO_AUTH)])
def test_only_skip_acl_yes_disables_acls(own_lab, value, expected):
    session = Session(own_lab.zookeeper({"skipACL": value}).port)
    assert session.call(Op.CREATE, "/private", None, [(31, "digest", "ann:hash")], 0).code == 0
    assert session.call(Op.GET_DATA, "/private", False).code == expected


@pytest.mark.parametrize("command", ["zkServer.sh", "keeper"])
@pytest.mark.parametrize("file_name", ["java.env", "zookeeper-env.sh"])
def test_flags_in_an_environment_file_are_honoured(own_lab, tmp_path, file_name, command):
    keeper = own_lab.zookeeper(start=False)
    directory = keeper.settings_file.parent
    write_jaas_file(directory)
    (directory / file_name).write_text(
        'JAAS="-Djava.security.auth.login.config=$ZOOCFGDIR/jaas.conf"\n'
        f'SERVER_JVMFLAGS="$SERVER_JVMFLAGS $JAAS \\\n  {REQUIRE_SASL}"\n'
    )
    if command == "zkServer.sh":
        run_zooka("link", tmp_path / "bin")
        keeper.command = [tmp_path / "bin" / command, "--config", directory, "start-foreground"]
    assert create_anonymously(keeper.start()) == AUTHENTICATION_REQUIRED


@pytest.mark.parametrize("line", ['JVMFLAGS="-Da=b', f'JVMFLAGS = "{REQUIRE_SASL}"'])
def test_an_environment_file_that_bash_cannot_run_stops_the_start(own_lab, line):
    keeper = own_lab.zookeeper(start=False)
    (keeper.settings_file.parent / "java.env").write_text(f"{line}\ntrue\n")
    assert "java.env: line" in get_start_error(keeper)


@pytest.mark.parametrize(
    "variable", ["EXTRA_ARGS", "KAFKA_HEAP_OPTS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"]
)
def test_flags_in_any_variable_that_reaches_the_jvm_are_honoured(own_lab, tmp_path, variable):
    keeper = own_lab.zookeeper(start=False)
    jaas = f"-Djava.security.auth.login.config={write_jaas_file(tmp_path)}"
    keeper.env |= {variable: f"-name zookeeper {jaas} {REQUIRE_SASL}", "XDG_STATE_HOME": tmp_path}
    run_zooka("link", tmp_path / "bin")
    keeper.command = [tmp_path / "bin/zookeeper-server-start.sh", keeper.settings_file]
    assert create_anonymously(keeper.start()) == AUTHENTICATION_REQUIRED


@pytest.mark.parametrize("variable", ["KAFKA_OPTS", "EXTRA_ARGS", "JAVA_TOOL_OPTIONS"])
def test_a_request_for_revocation_checks_stops_the_start(own_lab, variable):
    broker = Security(own_lab).secure(own_lab.broker(start=False), "SSL")
    for server in own_lab.zookeeper(start=False), broker:
        server.env[variable] = CHECK_REVOCATION
        assert f"cannot honour {CHECK_REVOCATION}" in get_start_error(server)


def test_a_tool_does_not_use_tls_without_the_requested_revocation_checks(own_lab):
    client_file = Security(own_lab).client_file("SSL")
    flags = [f"--bootstrap-server={LOOPBACK}:{free_port()}", f"--command-config={client_file}"]
    result = run_zooka("topics", "--list", *flags, env={"KAFKA_OPTS": CHECK_REVOCATION})
    assert f"cannot honour {CHECK_REVOCATION}" in result.stderr


@pytest.fixture
def secured_broker(own_lab):
    settings = {
        "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
        "super.users": "User:admin",
        "console.listener": f"{LOOPBACK}:{free_port()}",
    }
    broker = Security(own_lab).broker("SASL_PLAINTEXT", settings)
    with broker.connect() as client:
        return broker, client.create_topic()


def test_an_unauthenticated_client_learns_no_topic_name_config_or_acl(secured_broker):
    broker, topic = secured_broker
    port = int(broker.zookeeper.rpartition(":")[2])
    session = Session(port)
    for request in [
        (Op.GET_CHILDREN, "/brokers/topics", True),
        (Op.GET_DATA, f"/config/topics/{topic}", False),
        (Op.GET_CHILDREN, "/kafka-acl/Topic", False),
        (Op.EXISTS, f"/brokers/topics/{topic}", True),
        (Op.EXISTS, "/brokers/topics/absent", True),
        (Op.ADD_WATCH, "/", 1),
        (Op.SET_WATCHES, 0, [f"/brokers/topics/{topic}"], [], []),
    ]:
        assert session.call(*request).code == NO_AUTH, request
    with broker.connect() as client:
        client.create_topic()
    session.call(Op.PING)
    assert not session.events
    for command in "dump", "wchc", "wchp", "cons", "stat", "mntr", "conf", "envi", "dirs":
        assert topic not in four_letters(port, command)

    console = f"http://{broker.settings['console.listener']}"
    for route in "znode?path=/brokers/topics", "cluster", "events", "doctor":
        with pytest.raises(urllib.error.HTTPError) as error:
            urllib.request.urlopen(f"{console}/api/v1/{route}")
        assert error.value.code == 401
    with urllib.request.urlopen(f"{console}/metrics") as metrics:
        assert topic not in metrics.read().decode()


def test_the_operators_tools_use_the_credential_in_the_data_directory(own_lab, secured_broker):
    broker, topic = secured_broker
    credential = broker.log_dir / "zooka-keeper.jaas"
    assert stat.S_IMODE(credential.stat().st_mode) == 0o600
    address = f"--zookeeper={broker.zookeeper}"
    for tool in ["topics", "--list"], ["doctor"], ["events"]:
        result = run_zooka(*tool, address)
        assert (result.returncode, "give --zk-credentials" in result.stderr) == (1, True), tool

    flag = f"--zk-credentials={broker.log_dir}"
    assert run_zooka("topics", "--list", address, flag).stdout == f"{topic}\n"
    assert run_zooka("doctor", "--watch=0", address, flag).returncode == 0
    assert topic in run_zooka("shell", flag, broker.zookeeper, "ls", "/brokers/topics").stdout
    change = ["--alter", "--entity-type=users", "--entity-name=ann"]
    quota = "--add-config=producer_byte_rate=1000"
    environment = {"KAFKA_OPTS": f"-Djava.security.auth.login.config={credential}"}
    assert run_zooka("configs", address, *change, quota, env=environment).returncode == 0
    stored = run_zooka("shell", flag, broker.zookeeper, "get", "/config/users/ann").stdout
    assert json.loads(stored)["config"] == {"producer_byte_rate": "1000"}

    original = credential.read_text()
    broker.restart()
    assert credential.read_text() == original
    credential.chmod(0o644)
    broker.restart()
    assert credential.read_text() != original
    assert stat.S_IMODE(credential.stat().st_mode) == 0o600


@pytest.mark.slow
@pytest.mark.timeout(2400)
def test_a_secured_cluster_of_the_first_release_upgrades_one_node_at_a_time(own_lab):
    module = "org.apache.kafka.common.security.plain.PlainLoginModule required"
    settings = {
        "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
        "super.users": "User:ANONYMOUS",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        "sasl.mechanism.controller.protocol": "PLAIN",
        "listener.name.controller.plain.sasl.jaas.config": (
            f'{module} username="node" password="secret";'
        ),
    }
    cluster = nodes.nodes(own_lab, settings=settings)
    for node in cluster:
        node.command = [programs.build_released_zooka("f28688a"), "start", node.settings_file]
    nodes.start(cluster)
    topics = []
    for node in cluster:
        assert node.stop() == 0
        own_lab.convert(node, "zooka")
        node.start()
        topics.append(f"after-{len(topics)}")
        create = ["--create", f"--topic={topics[-1]}", "--replication-factor=3"]
        assert run_zooka("topics", f"--bootstrap-server={node.address}", *create).returncode == 0
    for node in cluster:
        address = nodes.controller_address(node)
        flags = [f"--zookeeper={address}", f"--zk-credentials={node.log_dir}"]
        until(lambda f=flags: run_zooka("topics", "--list", *f).stdout.split() == topics, "topics")
        anonymous = Session(int(address.rpartition(":")[2]))
        assert anonymous.call(Op.GET_CHILDREN, "/brokers/topics", False).code == NO_AUTH
