"""Who reaches a listener: its advertised name, zero quotas, and a key endpoint that hangs."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest

from harness.batches import batch
from harness.client import produce_fields
from harness.codes import Code
from harness.process import run
from harness.sasl import log_in
from harness.secured import Security
from harness.servers import kazoo
from harness.wait import until


def set_quota(client, entity_type, name, key, value):
    """A value of None removes the quota."""
    entity = [{"entity_type": entity_type, "entity_name": name}]
    ops = [{"key": key, "value": value or 0, "remove": value is None}]
    response = client.call("AlterClientQuotas", 1, entries=[{"entity": entity, "ops": ops}])
    return response.entries[0].error_code


def is_served(broker):
    try:
        with broker.connect() as client:
            return bool(client.call("Metadata", 12).brokers)
    except (ConnectionError, EOFError):
        return False


@pytest.mark.parametrize(
    ("hosts_line", "expected"),
    [
        ("127.0.0.1 node7.example.test node7", "node7.example.test"),
        ("127.0.0.1 node7 node7.example.test", "node7"),
    ],
)
def test_an_empty_host_is_advertised_as_the_canonical_name(own_lab, tmp_path, hosts_line, expected):
    unshare = ["unshare", "--map-root-user", "--mount", "--uts"]
    if run([*unshare, "true"], check=False).returncode:
        pytest.skip("user namespaces are not allowed")
    (tmp_path / "hosts").write_text(f"{hosts_line}\n")
    broker = own_lab.broker(start=False)
    broker.settings["advertised.listeners"] = f"PLAINTEXT://:{broker.port}"
    script = 'hostname node7 && mount --bind "$0" /etc/hosts && exec "$@"'
    broker.command = [*unshare, "sh", "-c", script, tmp_path / "hosts", *broker.command]
    with broker.start().connect() as client:
        assert [each.host for each in client.call("Metadata", 12).brokers] == [expected]


@pytest.mark.parametrize("source", ["request", "znode"])
def test_a_connection_rate_of_zero_blocks_the_address(own_lab, source):
    broker = own_lab.broker()
    with broker.connect() as admin, kazoo(broker.zookeeper) as session:
        assert is_served(broker)
        if source == "request":
            assert set_quota(admin, "ip", broker.host, "connection_creation_rate", 0) == Code.NONE
        else:
            config = b'{"version":1,"config":{"connection_creation_rate":"0"}}'
            session.create(f"/config/ips/{broker.host}", config, makepath=True)
            change = json.dumps({"version": 2, "entity_path": f"ips/{broker.host}"}).encode()
            session.create("/config/changes/config_change_", change, sequence=True)
        until(lambda: not is_served(broker), "the block", seconds=20)
        assert not is_served(broker)
        assert set_quota(admin, "ip", broker.host, "connection_creation_rate", None) == Code.NONE
        until(lambda: is_served(broker), "the block to end", seconds=20)


def test_zero_is_a_valid_client_quota_but_not_a_limit_for_every_address(own_lab):
    with own_lab.broker().connect() as client:
        for key in ("producer_byte_rate", "consumer_byte_rate", "request_percentage"):
            assert set_quota(client, "client-id", "other", key, 0) == Code.NONE
        assert set_quota(client, "client-id", "other", "controller_mutation_rate", 0) == Code.NONE
        configs = [{"name": "max.connections.per.ip", "config_operation": 0, "value": "0"}]
        resource = {"resource_type": 4, "resource_name": "1", "configs": configs}
        [result] = client.call("IncrementalAlterConfigs", 1, resources=[resource]).responses
        assert result.error_code == Code.INVALID_REQUEST


@pytest.mark.zooka_only
def test_a_byte_rate_of_zero_throttles_every_request(own_lab):
    with own_lab.broker().connect() as client:
        fields = produce_fields(client.create_topic(), batch(b"v"))
        assert set_quota(client, "client-id", None, "producer_byte_rate", 0) == Code.NONE
        assert client.call("Produce", 11, **fields).throttle_time_ms == 1000


@pytest.mark.zooka_only
def test_cached_keys_authenticate_while_the_jwks_endpoint_hangs(own_lab):
    security = Security(own_lab)
    hangs, is_hanging, released = Event(), Event(), Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if hangs.is_set():
                is_hanging.set()
                released.wait()
                return
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(security.provider.key_set).encode())

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    prefix = "listener.name.sasl_plaintext.oauthbearer.sasl."
    settings = {
        f"{prefix}oauthbearer.jwks.endpoint.url": f"http://127.0.0.1:{server.server_port}/",
        f"{prefix}oauthbearer.jwks.endpoint.refresh.ms": 1,
        f"{prefix}login.read.timeout.ms": 600_000,
    }
    offered = ["PLAIN", "SCRAM-SHA-256", "OAUTHBEARER"]
    broker = security.broker("SASL_PLAINTEXT", settings, offered=offered)
    token = security.provider.token("bob")

    def authenticate():
        start = time.monotonic()
        with security.open(broker.address, "SASL_PLAINTEXT") as client:
            assert log_in(client, "OAUTHBEARER", "", token) > 0
        assert time.monotonic() - start < 10
        return is_hanging.is_set()

    try:
        authenticate()
        hangs.set()
        until(authenticate, "a refresh that hangs", pause=0.2)
        authenticate()
    finally:
        released.set()
        server.shutdown()
        server.server_close()
