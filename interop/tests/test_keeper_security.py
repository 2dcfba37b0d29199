"""TLS and logins on the tree: the keeper as a server, and zooka as ZooKeeper's client."""

import shutil
import socket

import pytest
from kazoo.exceptions import NoAuthError

from harness import peers, programs
from harness.certificates import STORE_PASSWORD, Holder
from harness.console import Console
from harness.keeper_requests import OPEN
from harness.process import free_port, run
from harness.servers import LOOPBACK, four_letters, kazoo
from harness.wait import until
from harness.zookeeper_wire import Op, Session

pytestmark = pytest.mark.zooka_only

MODULE = "org.apache.zookeeper.server.auth.DigestLoginModule required"
NETTY = "org.apache.zookeeper.server.NettyServerCnxnFactory"
JAAS = "java.security.auth.login.config"
PASSWORD = "tree-hush"


class Secrets:
    def __init__(self, directory):
        self.directory = directory
        self.authority = Holder(directory, "/CN=authority", hosts=())

    def jaas(self, user="kafka", password=PASSWORD):
        """Return a file in which servers know kafka and ann, and clients are `user`."""
        known = f'{MODULE} user_kafka="{password}" user_ann="{password}";'
        own = f'{MODULE} username="{user}" password="{password}";'
        sections = {"Server": known, "QuorumServer": known, "Client": own, "QuorumLearner": own}
        path = self.directory / f"{user}-{password}.conf"
        path.write_text("".join(f"{name} {{ {text} }};\n" for name, text in sections.items()))
        return path

    def env(self, user="kafka", password=PASSWORD):
        return {"KAFKA_OPTS": f"-D{JAAS}={self.jaas(user, password)}"}

    def stores(self, prefix, holder):
        return {
            f"{prefix}keyStore.location": holder.pkcs12(),
            f"{prefix}keyStore.password": STORE_PASSWORD,
            f"{prefix}trustStore.location": self.authority.certificate,
        }

    def kafka_settings(self, holder):
        stores = self.stores("zookeeper.ssl.", holder)
        return {
            "zookeeper.ssl.client.enable": "true",
            "zookeeper.clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty",
            **{key.lower(): value for key, value in stores.items()},
        }

    def tls_file(self, holder):
        lines = (f"{key}={value}\n" for key, value in self.kafka_settings(holder).items())
        (path := holder.directory / "client.properties").write_text("".join(lines))
        return path

    def server(self, lab, kind, settings=None):
        """Start one with logins, and return it with the address of its port for TLS."""
        port = free_port()
        own = self.authority.issue("/CN=zookeeper")
        tls = {"secureClientPort": port, "secureClientPortAddress": LOOPBACK}
        tls |= {"serverCnxnFactory": NETTY, **self.stores("ssl.", own)}
        tls["authProvider.1"] = "org.apache.zookeeper.server.auth.SASLAuthenticationProvider"
        properties = {JAAS: self.jaas(), "zookeeper.fips-mode": "false"}
        server = lab.zookeeper(tls | (settings or {}), kind=kind, properties=properties)
        return server, f"{LOOPBACK}:{port}"


@pytest.fixture
def secrets(tmp_path):
    return Secrets(tmp_path)


def zooka(*words, env=None, stdin=""):
    return run([programs.zooka(), *words], env=env, stdin=stdin, check=False)


def refusal_of(server):
    server.launch()
    assert server.wait() == 1
    assert PASSWORD not in server.stderr()
    return server.stderr()


@pytest.mark.parametrize("kind", ["keeper", pytest.param("apache", marks=pytest.mark.slow)])
def test_a_broker_logs_in_over_tls_and_protects_its_znodes(own_lab, secrets, kind):
    server, secure = secrets.server(own_lab, kind)
    holder = secrets.authority.issue("/O=Org/CN=broker")
    settings = {"zookeeper.set.acl": "true", **secrets.kafka_settings(holder)}
    broker = own_lab.broker(settings, zookeeper=f"{secure}/kafka", start=False)
    broker.env |= secrets.env(password="wrong")
    assert "the login to ZooKeeper failed" in refusal_of(broker)
    broker.env |= secrets.env()
    with broker.start().connect() as client:
        topic = client.create_topic()

    with kazoo(server.address) as stranger:
        assert stranger.get_children("/kafka/brokers/topics") == [topic]
        for path in "", "/brokers/ids/1", "/controller", f"/brokers/topics/{topic}/partitions/0":
            with pytest.raises(NoAuthError):
                stranger.set(f"/kafka{path}", b"")
        with pytest.raises(NoAuthError):
            stranger.get_children("/kafka/config/users")
        stranger.create("/kafka/consumers/open")

    tls = "--zk-tls-config-file", secrets.tls_file(holder)
    said = zooka("shell", *tls, f"{secure}/kafka", "getAcl", "/config/users", env=secrets.env())
    assert said.stdout == "'x509,'CN=broker,O=Org\n: cdrwa\n'sasl,'kafka\n: cdrwa\n", said.stderr
    assert zooka("topics", *tls, "--zookeeper", f"{secure}/kafka", "--list").stdout == f"{topic}\n"
    where = f"--bootstrap-server={broker.address}", f"--zookeeper={secure}/kafka"
    console = Console.start(own_lab, *where, *map(str, tls))
    mode = until(lambda: console.get("quorum")["servers"][0]["mode"], "an answer under TLS")
    assert mode == "standalone"
    other = zooka("shell", server.address, "set", "/kafka", "x", env=secrets.env("ann"))
    assert other.stderr == "Insufficient permission : /kafka\n"

    server.restart()
    with broker.connect() as client:
        assert client.write(client.create_topic(), b"logged in again") == 0


@pytest.mark.slow
def test_apache_kafka_and_zookeepers_shell_log_in_to_the_keeper(own_lab, secrets):
    server, secure = secrets.server(own_lab, "keeper", {"sessionRequireClientSASLAuth": "true"})
    holder = secrets.authority.issue("/CN=broker")
    settings = {"zookeeper.set.acl": "true", **secrets.kafka_settings(holder)}
    broker = own_lab.broker(settings, kind="kafka", zookeeper=secure, start=False)
    flags = [f"-D{JAAS}={secrets.jaas()}", "-Dzookeeper.fips-mode=false"]
    broker.env["JAVA_TOOL_OPTIONS"] = " ".join(flags)
    with broker.start().connect() as client:
        assert client.write(client.create_topic(), b"a") == 0
    broker.kill()
    main = "org.apache.zookeeper.ZooKeeperMain"
    shell = programs.java(peers.ZOOKEEPER, main, flags=[*programs.BRIEF_JVM, *flags])
    said = run([*shell, "-server", server.address, "getAcl", "/config/users"]).stdout
    assert "'x509,'CN=broker\n: cdrwa\n'sasl,'kafka\n: cdrwa\n" in said


def test_the_keeper_turns_away_whoever_lacks_what_it_demands(own_lab, secrets):
    settings = {"enforce.auth.enabled": "true", "enforce.auth.schemes": "sasl, x509"}
    server, secure = secrets.server(own_lab, "keeper", {**settings, "superUser": "ann"})
    stranger = Session(server.port)
    assert stranger.call(Op.AUTH, 0, "digest", "made:up").code == 0
    assert stranger.call(Op.GET_DATA, "/", False).code == -124
    with pytest.raises(ConnectionError):
        stranger.receive()
    with pytest.raises(ConnectionError):
        Session(int(secure.rpartition(":")[2]))
    assert "super: " in zooka("shell", server.address, "whoami", env=secrets.env("ann")).stdout
    assert "another password" in zooka("shell", server.address, env=secrets.env("eve")).stderr

    def whoami(holder):
        return zooka("shell", "--zk-tls-config-file", secrets.tls_file(holder), secure, "whoami")

    assert "x509: CN=ann\n" in whoami(secrets.authority.issue("/CN=ann")).stdout
    assert whoami(Holder(secrets.directory, "/CN=ann")).returncode == 1

    renewed = secrets.authority.issue("/CN=renewed")
    shutil.copy(renewed.pkcs12(), server.settings["ssl.keyStore.location"])
    plain = socket.create_connection((LOOPBACK, server.settings["secureClientPort"]))
    with secrets.authority.context(renewed).wrap_socket(plain, server_hostname=LOOPBACK) as tls:
        assert tls.getpeercert()["subject"] == ((("commonName", "renewed"),),)


@pytest.mark.parametrize("proof", ["certificate", "password"])
def test_only_a_server_that_proves_itself_joins_the_ensemble(own_lab, secrets, proof):
    servers = own_lab.ensemble(3, kind="keeper", start=False)

    def equip(server, is_right):
        if proof == "password":
            names = "enableSasl", "learnerRequireSasl", "serverRequireSasl"
            server.settings |= {f"quorum.auth.{name}": "true" for name in names}
            server.env |= secrets.env(password=PASSWORD if is_right else "wrong")
        else:
            hosts = [f"IP:{LOOPBACK}" if is_right else "DNS:elsewhere.invalid"]
            stores = secrets.stores("ssl.quorum.", secrets.authority.issue("/CN=peer", hosts))
            server.settings |= {"sslQuorum": "true", **stores}
        server.launch()

    for server in servers:
        equip(server, is_right=True)
    for server in servers:
        server.await_ready()
    assert Session(servers[2].port).call(Op.CREATE, "/a", None, [OPEN], 0).code == 0
    peer = servers[0].settings["server.1"].rpartition(":")[0]
    assert zooka("quorum", "--bootstrap-controller", peer).returncode == 1

    servers[1].kill()
    servers[2].kill()
    equip(servers[2], is_right=False)
    reason = "wrong password" if proof == "password" else "names neither its address nor"
    until(lambda: reason in servers[0].stderr(), "the refusal")
    until(lambda: not servers[0].mode(), "the first server to have no quorum")
    assert not servers[2].mode()
    servers[2].kill()
    equip(servers[2], is_right=True)
    servers[2].await_ready()
    assert Session(servers[2].port).call(Op.EXISTS, "/a", False).code == 0


def assert_guarded(address):
    port = int(address.rpartition(":")[2])
    stranger = Session(port)
    assert stranger.call(Op.AUTH, 0, "digest", "zooka-broker:").code == 0
    for request in [
        (Op.CREATE, "/new", None, [OPEN], 0),
        (Op.SET_DATA, "/controller", b"", -1),
        (Op.DELETE, "/controller", -1),
        (Op.SET_ACL, "/", [OPEN], -1),
        (Op.MULTI, (Op.DELETE, False, -1, "/controller", -1), (-1, True, -1)),
        (Op.GET_CHILDREN, "/brokers/ids", False),
        (Op.GET_CHILDREN, "/config/users", False),
        (Op.EXISTS, "/config/users/nobody", True),
        (Op.GET_DATA, "/config/brokers", False),
        (Op.GET_ACL, "/delegation_token/tokens"),
    ]:
        assert stranger.call(*request).code == -102, request
    assert "not executed" in four_letters(port, "wchp")
    return stranger


ACLS = {
    "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
    "super.users": "User:ANONYMOUS",
}


def test_the_keeper_inside_a_broker_with_acls_guards_itself(own_lab, secrets):
    broker = own_lab.broker(ACLS, start=False)
    broker.env |= secrets.env()
    stranger = assert_guarded(broker.start().zookeeper)
    stranger.call(Op.ADD_WATCH, "/", 1)
    commands = "create /config/users/eve {}\ncreate /seen"
    assert zooka("shell", broker.zookeeper, env=secrets.env("ann"), stdin=commands).returncode == 0
    stranger.call(Op.PING)
    assert not stranger.events
    crowd = [Session(stranger.socket.getpeername()[1]) for _ in range(256)]
    with pytest.raises(ConnectionError):
        stranger.receive()
    assert crowd[-1].call(Op.PING).code == 0
    with broker.connect() as client:
        assert client.write(client.create_topic(), b"a") == 0


@pytest.mark.parametrize("protocol", ["SSL", "SASL_PLAINTEXT"])
def test_a_controller_listener_tells_nodes_from_strangers(own_lab, secrets, protocol):
    ports = {number: free_port() for number in (1, 2)}

    def node(number, name, protocol=protocol):
        broker = own_lab.broker(ACLS, start=False)
        is_voter = number in ports
        module = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        users = " ".join(f'user_{user}="{PASSWORD}"' for user in ("one", "two", "three", "app"))
        broker.settings |= {
            "broker.id": number,
            "super.users": "User:ANONYMOUS;User:one;User:two;User:three",
            "process.roles": "broker,controller" if is_voter else "broker",
            "keeper.listener": broker.zookeeper if is_voter else None,
            "controller.quorum.voters": ",".join(f"{n}@{LOOPBACK}:{p}" for n, p in ports.items()),
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": f"PLAINTEXT:PLAINTEXT,CONTROLLER:{protocol}",
            "listeners": f"PLAINTEXT://{broker.address}"
            + (f",CONTROLLER://{LOOPBACK}:{ports[number]}" if is_voter else ""),
            "sasl.mechanism.controller.protocol": "PLAIN",
            "listener.name.controller.plain.sasl.jaas.config": (
                f'{module} username="{name}" password="{PASSWORD}" {users};'
            ),
            "listener.name.controller.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:CN=(.*)/$1/",
            **secrets.authority.issue(f"/CN={name}").as_key_store(),
            **secrets.authority.as_trust_store(),
        }
        return broker

    assert "would let anyone change them" in refusal_of(node(1, "one", "PLAINTEXT"))
    nodes = [node(1, "one"), node(2, "two"), node(3, "three")]
    for each in nodes:
        each.launch()
    for each in nodes:
        each.await_ready()
    with nodes[2].connect() as client:
        until(lambda: len(client.call("Metadata", 1).brokers) == 3, "all three brokers")
    assert_guarded(nodes[1].zookeeper)
    if protocol != "SSL":
        assert_guarded(f"{LOOPBACK}:{ports[1]}")
    refusal_of(node(4, "app"))
    assert zooka("quorum", "--bootstrap-server", nodes[2].address).returncode == 0

    def ask_as(name):
        settings = node(9, name).settings
        own = settings["listener.name.controller.plain.sasl.jaas.config"]
        lines = {key: value for key, value in settings.items() if "store." in key}
        lines |= {"security.protocol": protocol, "sasl.mechanism": "PLAIN", "sasl.jaas.config": own}
        path = secrets.directory / "client.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in lines.items()))
        voter = f"{LOOPBACK}:{ports[1]}"
        return zooka("quorum", "--bootstrap-controller", voter, "--command-config", path)

    assert ask_as("three").returncode == 0
    assert "demands a login or a certificate" in ask_as("app").stderr
