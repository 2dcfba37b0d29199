"""Real clients connect by each protocol and mechanism that they have.

A client takes files that each describe a case. For each it writes "first", pauses, writes "second",
and then prints what it reads from the topic.
"""

import base64
import json
import sys

import pytest

from harness import clients
from harness.process import run
from harness.secured import MECHANISMS, PASSWORD, Security, login_module

SESSION_MS = 4000
CASES = [
    ("SSL", "SSL", None),
    ("SASL_PLAINTEXT", "SASL_PLAINTEXT", "SCRAM-SHA-256"),
    *(("SASL_SSL", "SASL_SSL", mechanism) for mechanism in MECHANISMS),
    ("SASL_SSL", "SASL_SSL", "token"),
    ("BRIEF", "SASL_SSL", "SCRAM-SHA-512"),
]


@pytest.fixture(scope="module")
def site(shared_own_lab):
    security = Security(shared_own_lab)
    broker = security.secure(shared_own_lab.broker(start=False), offered=MECHANISMS)
    addresses = {"SASL_SSL": broker.address}
    for name, protocol, _ in CASES:
        if name not in addresses:
            addresses[name] = security.add_listener(broker, name, protocol)
    broker.settings["listener.name.brief.scram-sha-512.connections.max.reauth.ms"] = SESSION_MS
    broker.settings["delegation.token.secret.key"] = "token-hush"
    security.add_users(broker.start())
    yield security, broker, addresses
    broker.kill()


def command(library):
    if library == "java":
        return clients.java("SecuredClient")
    if library == "franz":
        return [*clients.command("franz"), "secured"]
    return [sys.executable, clients.SOURCES / "librdkafka_secured.py"]


def case_file(site, library, listener, protocol, mechanism):
    security, broker, addresses = site
    user, password, by_token = "alice", PASSWORD, mechanism == "token"
    with broker.connect() as client:
        topic = client.create_topic()
        if by_token:
            token = client.call("CreateDelegationToken", 3, max_lifetime_ms=-1)
            user, password = token.token_id, base64.b64encode(token.hmac).decode()
            mechanism = "SCRAM-SHA-256"
    pause_ms = SESSION_MS + 500 if listener == "BRIEF" else 0
    if library == "java":
        settings = security.client_settings(protocol, mechanism, user)
        if by_token:
            settings["sasl.jaas.config"] = login_module(mechanism, user, password, "tokenauth=true")
        more = {"bootstrap.servers": addresses[listener], "topic": topic, "pause.ms": pause_ms}
        return security.write(settings | more)
    case = {
        "address": addresses[listener],
        "topic": topic,
        "pause_ms": pause_ms,
        "protocol": protocol,
        "authority": str(security.authority.certificate) if "SSL" in protocol else "",
        "chain": str(security.holder("alice").chain),
        "key": str(security.holder("alice").key),
        "mechanism": mechanism or "",
        "user": user,
        "password": security.provider.token(user) if mechanism == "OAUTHBEARER" else password,
        "by_token": by_token,
    }
    path = security.directory / f"{topic}.json"
    path.write_text(json.dumps(case))
    return path


@pytest.mark.parametrize(
    "library", [pytest.param("java", marks=pytest.mark.slow), "librdkafka", "franz"]
)
def test_a_client_connects_in_every_way(site, library):
    # librdkafka has no delegation tokens.
    cases = [case for case in CASES if (library, case[2]) != ("librdkafka", "token")]
    files = [case_file(site, library, *case) for case in cases]
    done = run([*command(library), *files], seconds=240)
    assert done.stdout.split() == ["first", "second"] * len(cases), done.stderr
    assert "closing the connection" not in site[1].stdout() + site[1].stderr()
