"""SASL on a listener, SCRAM users and delegation tokens. Apache Kafka passes these too."""

import base64
import json
import struct
import time

import pytest

from harness import schema
from harness.client import fresh_name
from harness.codes import Code
from harness.connection import framed
from harness.process import run
from harness.programs import zooka
from harness.sasl import SCRAM, LoginError, log_in, upsertion
from harness.secured import MECHANISMS, PACKAGE, PASSWORD, Security, login_module
from harness.servers import kazoo
from harness.wait import until

PROTOCOL = "SASL_SSL"
SESSION_MS = 2000


class Site:
    def __init__(self, lab):
        self.security = Security(lab)
        self.broker = lab.broker(zookeeper=lab.zookeeper().address, start=False)
        self.security.secure(self.broker, offered=MECHANISMS)
        self.brief = self.security.add_listener(self.broker, "BRIEF", PROTOCOL)
        self.open_to_all = self.security.add_listener(self.broker, "OPEN", "PLAINTEXT")
        self.broker.settings |= {
            "listener.name.brief.plain.connections.max.reauth.ms": SESSION_MS,
            "connection.failed.authentication.delay.ms": 0,
            "delegation.token.secret.key": "token-hush",
        }
        self.security.store_users(self.broker.zookeeper)
        self.broker.start()

    def open(self, address=None):
        return self.security.open(address or self.broker.address, PROTOCOL)

    def connect(self, user):
        return self.security.connect(self.broker.address, PROTOCOL, user=user)

    def admits(self, mechanism, user, password, **options):
        with self.open() as client:
            try:
                log_in(client, mechanism, user, password, **options)
            except LoginError as error:
                assert error.args[0] == Code.SASL_AUTHENTICATION_FAILED
                assert client.hangs_up()
                return False
            return bool(client.call("Metadata", 1).brokers)

    def tool(self, name, *words, file=None, **options):
        file = file or self.security.client_file(PROTOCOL)
        reach = ["--bootstrap-server", self.broker.address, "--command-config", file]
        return run([zooka(), name, *reach, *words], **options)


@pytest.fixture(scope="module")
def site(shared_own_lab):
    started = Site(shared_own_lab)
    yield started
    started.broker.kill()


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("handshake", [0, 1])
def test_a_login_names_the_user(site, mechanism, handshake):
    secret = site.security.provider.token("bob") if mechanism == "OAUTHBEARER" else PASSWORD
    with site.open() as client:
        assert client.call("ApiVersions", 0).error_code == Code.NONE
        log_in(client, mechanism, "bob", secret, handshake=handshake)
        assert client.call("CreateDelegationToken", 2).principal_name == "bob"


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_wrong_password_or_user_is_refused(site, mechanism):
    assert not site.admits(mechanism, "bob", "wrong-hush")
    assert not site.admits(mechanism, "nobody", PASSWORD)


def test_the_handshake_lists_the_mechanisms(site):
    with site.open() as client:
        answer = client.call("SaslHandshake", 1, mechanism="GSSAPI")
        assert answer.error_code == Code.UNSUPPORTED_SASL_MECHANISM
        assert sorted(answer.mechanisms) == sorted(MECHANISMS)
        assert client.hangs_up()
    with site.connect("bob") as client:
        assert (
            client.call("SaslHandshake", 1, mechanism="PLAIN").error_code == Code.ILLEGAL_SASL_STATE
        )
        assert client.call("SaslAuthenticate", 2).error_code == Code.ILLEGAL_SASL_STATE


def test_nothing_is_served_before_a_login(site):
    with site.open() as client:
        offered = {api.api_key for api in client.call("ApiVersions", 0).api_keys}
    names = {name for name, api in schema.apis().items() if api.key in offered}
    assert {"Produce", "Metadata", "SaslAuthenticate"} < names
    for name in names - {"ApiVersions", "SaslHandshake"}:
        with site.open() as client:
            client.send(name, 0)
            assert client.hangs_up(), name


@pytest.mark.zooka_only
def test_nothing_is_served_during_a_login(site):
    with site.open() as client:
        client.call("SaslHandshake", 1, mechanism="SCRAM-SHA-256")
        client.call("SaslAuthenticate", 2, auth_bytes=b"n,,n=bob,r=x")
        client.send("Metadata", 1)
        assert client.hangs_up()


def test_frames_are_small_before_a_login(site):
    with site.open() as client:
        client.socket.sendall(struct.pack(">i", (512 << 10) + 1))
        assert client.hangs_up()
    with site.connect("bob") as client:
        topic, value = client.create_topic(), bytes(900_000)
        client.write(topic, value)
        assert client.values(topic) == [value]


@pytest.mark.slow
@pytest.mark.zooka_only
def test_a_login_has_a_deadline(site):
    with site.open() as silent, site.security.open(site.broker.address, "PLAINTEXT") as no_tls:
        silent.socket.sendall(framed(bytes(100))[:50])
        assert silent.hangs_up()
        assert no_tls.hangs_up()


def test_a_session_is_renewed_by_its_own_user_or_ends(site):
    with (
        site.open(site.brief) as kept,
        site.open(site.brief) as left,
        site.open(site.brief) as other,
    ):
        for client in (kept, left, other):
            assert log_in(client, "PLAIN", "bob", PASSWORD) == SESSION_MS
        time.sleep(SESSION_MS / 1000 + 0.1)
        left.send("Metadata", 1)
        assert left.hangs_up()
        with pytest.raises(LoginError, match="Cannot change principals"):
            log_in(other, "PLAIN", "alice", PASSWORD)
        log_in(kept, "PLAIN", "bob", PASSWORD)
        assert kept.call("Metadata", 1).brokers


def test_a_signed_token_is_checked_and_keys_rotate(site):
    provider = site.security.provider
    for changes in ({"aud": "other"}, {"iss": "other"}, {"exp": 1000}, {"sub": None}):
        assert not site.admits("OAUTHBEARER", "", provider.token("bob", **changes)), changes
    old = provider.token("bob")
    with site.open() as client:
        assert 3_000_000 < log_in(client, "OAUTHBEARER", "", old) <= 3_600_000
    provider.rotate()
    new = provider.token("bob")
    until(lambda: site.admits("OAUTHBEARER", "", new), "the new key to be fetched")
    assert not site.admits("OAUTHBEARER", "", old)


def test_scram_users_are_made_described_and_removed(site):
    user, mechanism = fresh_name("a=b,c/d"), "SCRAM-SHA-512"
    new, gone = upsertion(mechanism, user, "new-hush", 8192), {"name": user, "mechanism": 2}
    with site.connect("admin") as client:

        def alter(**fields):
            [result] = client.call("AlterUserScramCredentials", 0, **fields).results
            return result.error_code

        def describe(*names):
            users = [{"name": name} for name in names]
            return client.call("DescribeUserScramCredentials", 0, users=users).results

        assert alter(deletions=[gone]) == describe(user)[0].error_code == Code.RESOURCE_NOT_FOUND
        assert alter(upsertions=[new], deletions=[gone]) == Code.DUPLICATE_RESOURCE
        assert alter(upsertions=[new | {"mechanism": 3}]) == Code.UNSUPPORTED_SASL_MECHANISM
        for changes in ({"iterations": 4095}, {"iterations": 16385}, {"name": ""}):
            assert alter(upsertions=[new | changes]) == Code.UNACCEPTABLE_CREDENTIAL
        assert alter(upsertions=[new]) == Code.NONE
        [info] = describe(user)[0].credential_infos
        assert (info.mechanism, info.iterations) == (2, 8192)
        assert {user, "bob"} <= {result.user for result in describe()}
        assert [result.error_code for result in describe(user, user)] == [Code.DUPLICATE_RESOURCE]
        until(lambda: site.admits(mechanism, user, "new-hush"), "the new user")
        assert not site.admits("SCRAM-SHA-256", user, "new-hush")
        assert alter(deletions=[gone]) == Code.NONE
        until(lambda: not site.admits(mechanism, user, "new-hush"), "the user to be gone")


def test_a_delegation_token_stands_for_its_owner_until_it_ends(site):
    renewers = [{"principal_type": "User", "principal_name": "bob"}]
    with site.connect("alice") as alice, site.connect("bob") as bob, site.connect("admin") as admin:
        token = alice.call("CreateDelegationToken", 3, renewers=renewers, max_lifetime_ms=600_000)
        assert (
            token.max_timestamp_ms
            == token.expiry_timestamp_ms
            == token.issue_timestamp_ms + 600_000
        )
        password = base64.b64encode(token.hmac).decode()
        with kazoo(site.broker.zookeeper) as tree:
            stored = json.loads(tree.get(f"/delegation_token/tokens/{token.token_id}")[0])
        assert stored == {
            "version": 3,
            "tokenId": token.token_id,
            "owner": "User%3Aalice",
            "tokenRequester": "User%3Aalice",
            "renewers": ["User%3Abob"],
            "issueTimestamp": token.issue_timestamp_ms,
            "expiryTimestamp": token.expiry_timestamp_ms,
            "maxTimestamp": token.max_timestamp_ms,
        }
        for mechanism in SCRAM:
            with site.open() as client:
                assert (
                    0
                    < log_in(client, mechanism, token.token_id, password, by_token=True)
                    <= 600_000
                )
                code = client.call("CreateDelegationToken", 3).error_code
                assert code == Code.DELEGATION_TOKEN_REQUEST_NOT_ALLOWED
        assert not site.admits("SCRAM-SHA-256", token.token_id, password)
        listed = bob.call("DescribeDelegationToken", 3, owners=renewers).tokens
        assert token.hmac in [each.hmac for each in listed]

        def renew(client, hmac=token.hmac):
            return client.call("RenewDelegationToken", 2, hmac=hmac, renew_period_ms=60_000)

        def expire(period):
            return bob.call(
                "ExpireDelegationToken", 2, hmac=token.hmac, expiry_time_period_ms=period
            )

        assert renew(admin).error_code == Code.DELEGATION_TOKEN_OWNER_MISMATCH
        assert renew(bob, b"other").error_code == Code.DELEGATION_TOKEN_NOT_FOUND
        assert time.time() * 1000 < renew(bob).expiry_timestamp_ms < token.max_timestamp_ms
        ended = expire(0).expiry_timestamp_ms
        until(lambda: time.time() * 1000 > ended + 2, "the token's end")
        assert renew(bob).error_code == Code.DELEGATION_TOKEN_EXPIRED
        assert expire(-1).error_code == Code.NONE
        assert not site.admits("SCRAM-SHA-256", token.token_id, password, by_token=True)
    with site.security.open(site.open_to_all, "PLAINTEXT") as stranger:
        code = stranger.call("DescribeDelegationToken", 3, owners=None).error_code
        assert code == Code.DELEGATION_TOKEN_REQUEST_NOT_ALLOWED


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_the_tools_log_in(site, mechanism):
    file, topic = site.security.client_file(PROTOCOL, mechanism, "bob"), fresh_name("topic")
    assert site.tool("topics", "--create", "--topic", topic, file=file).stderr == ""
    site.tool("produce", "--topic", topic, file=file, stdin="one\n")
    flags = ("--topic", topic, "--partition", "0", "--offset", "0", "--max-messages", "1")
    assert site.tool("consume", *flags, file=file).stdout == "one\n"


def test_a_tool_says_why_it_is_not_let_in(site):
    sound = site.security.client_settings(PROTOCOL)
    for changes, expected in (
        ({"sasl.jaas.config": login_module("PLAIN", "bob", "wrong-hush")}, "Invalid username or"),
        (
            {"sasl.jaas.config": login_module("PLAIN", "bob", 'wrong"-hush')},
            "sasl.jaas.config, line 1",
        ),
        ({"sasl.mechanism": "GSSAPI"}, "no Kerberos"),
        ({"security.protocol": "SSL"}, "the listener needs one"),
        ({"security.protocol": "SASL_PLAINTEXT"}, "security.protocol"),
        (site.security.holder("bob").as_trust_store(), "trust store"),
    ):
        file = site.security.write(sound | changes)
        done = site.tool("topics", "--list", file=file, check=False)
        assert (done.returncode, expected in done.stderr) == (1, True), done.stderr
        assert "hush" not in done.stderr


def test_the_tools_manage_users_and_tokens(site):
    user = fresh_name("user")
    entity = ("--entity-type", "users", "--entity-name", user)
    credential = "SCRAM-SHA-256=[iterations=8192,password=a,b-hush],SCRAM-SHA-512=[password=c]"
    site.tool("configs", *entity, "--alter", "--add-config", credential)
    until(lambda: site.admits("SCRAM-SHA-256", user, "a,b-hush"), "the new user")
    site.tool("configs", *entity, "--alter", "--delete-config", "SCRAM-SHA-512")
    expected = (
        f"SCRAM credential configs for user-principal '{user}' are SCRAM-SHA-256=iterations=8192"
    )
    assert site.tool("configs", *entity, "--describe").stdout.strip() == expected

    owner = ("--owner-principal", f"User:{user}")
    [token] = json.loads(site.tool("delegation-tokens", "--create", *owner, "--json").stdout)
    assert (token["owner"], token["requester"]) == (f"User:{user}", "User:admin")
    assert token["hmac"] in site.tool("delegation-tokens", "--describe", *owner).stdout
    login = login_module("SCRAM-SHA-512", token["id"], token["hmac"], 'tokenauth="true"')
    settings = site.security.client_settings(PROTOCOL, "SCRAM-SHA-512") | {
        "sasl.jaas.config": login
    }
    site.tool("topics", "--list", file=site.security.write(settings))
    owners = site.security.write(
        site.security.client_settings(PROTOCOL, "SCRAM-SHA-256")
        | {"sasl.jaas.config": login_module("SCRAM-SHA-256", user, "a,b-hush")}
    )
    secret = ("--hmac", token["hmac"])
    site.tool("delegation-tokens", "--renew", *secret, "--renew-time-period", "-1", file=owners)
    site.tool("delegation-tokens", "--expire", *secret, "--expiry-time-period", "-1", file=owners)
    assert json.loads(site.tool("delegation-tokens", "--describe", *owner, "--json").stdout) == []


@pytest.mark.zooka_only
def test_secrets_stay_out_of_the_log_and_of_described_settings(site):
    assert not site.admits("PLAIN", PASSWORD, PASSWORD)
    described = site.tool("configs", "--broker", "1", "--describe", "--all").stdout
    assert "listener.name.sasl_ssl.plain.sasl.jaas.config=null sensitive=true" in described
    assert "No faults" in site.tool("doctor", "--watch", "0").stdout
    logged = site.broker.stdout() + site.broker.stderr()
    assert "its login by PLAIN failed" in logged
    assert "hush" not in described + logged


@pytest.mark.zooka_only
def test_a_jaas_file_and_a_first_user_from_before_the_start(own_lab):
    security, zookeeper = Security(own_lab), own_lab.zookeeper().address + "/new"
    first = ("--alter", "--user", "admin", "--add-config", f"SCRAM-SHA-512=[password={PASSWORD}]")
    run([zooka(), "configs", "--zookeeper", zookeeper, *first])
    broker = own_lab.broker(zookeeper=zookeeper, start=False)
    security.secure(broker, "SASL_PLAINTEXT", "SCRAM-SHA-512")
    other = security.add_listener(broker, "OTHER", "SASL_PLAINTEXT")
    broker.settings = {key: value for key, value in broker.settings.items() if "jaas" not in key}
    plain = f"{PACKAGE}.plain.PlainLoginModule required"
    text = (
        f"\ufeff// Brokers\nKafkaServer {{\n {login_module('SCRAM-SHA-512', 'admin', PASSWORD)}\n"
        f' {plain}\n  user_bob="one";\n}};\n\nother.KafkaServer {{ {plain} user_bob="two"; }};\n'
    )
    (broker.directory / "jaas.conf").write_text(text, newline="\r\n")
    broker.env["KAFKA_OPTS"] = "-Xmx1g -Djava.security.auth.login.config=jaas.conf"
    with broker.start().connect() as client:
        client.create_topic()
    for address, password, wrong in ((broker.address, "one", "two"), (other, "two", "one")):
        with security.open(address, "SASL_PLAINTEXT") as client:
            log_in(client, "PLAIN", "bob", password)
        with security.open(address, "SASL_PLAINTEXT") as client, pytest.raises(LoginError):
            log_in(client, "PLAIN", "bob", wrong)


@pytest.mark.zooka_only
def test_a_new_cluster_gets_the_brokers_own_user(own_lab):
    broker = Security(own_lab).secure(own_lab.broker(start=False), mechanism="SCRAM-SHA-256")
    with broker.start().connect() as client:
        client.create_topic()


@pytest.mark.zooka_only
def test_kerberos_stops_the_start(own_lab):
    broker = Security(own_lab).secure(own_lab.broker(start=False))
    broker.settings["sasl.enabled.mechanisms"] = "PLAIN,GSSAPI"
    broker.launch()
    assert broker.wait() == 1
    assert "zooka has no Kerberos" in broker.stderr()
