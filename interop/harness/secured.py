"""Brokers with TLS and SASL. The settings are Kafka's, and serve both kinds of broker unchanged.

    security = Security(lab)
    broker = security.broker("SASL_SSL")    # or .cluster(["zooka", "kafka"]), or .secure(unstarted)
    broker.connect()                        # as admin, the user of the brokers themselves
    security.connect(broker.address, "SASL_SSL", "SCRAM-SHA-256", "alice")
    security.client_file("SASL_SSL", "PLAIN", "alice")    # for --command-config

Each user has every mechanism, and under SSL is `User:CN=name`. There is no authorizer unless the
settings name one.
"""

import json
import secrets
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from harness import oauth, sasl
from harness.certificates import Holder
from harness.client import Client
from harness.codes import Code
from harness.lab import Lab
from harness.process import free_port
from harness.servers import Broker, BrokerKind, Settings, kazoo
from harness.wait import until

ADMIN = "admin"
PASSWORD = "login-hush"
BY_PASSWORD = ("PLAIN", *sasl.SCRAM)
MECHANISMS = (*BY_PASSWORD, "OAUTHBEARER")
PACKAGE = "org.apache.kafka.common.security"
_HANDLERS = f"{PACKAGE}.oauthbearer.OAuthBearer"


class Security:
    """An authority, its users, and the settings of brokers and clients that go by them."""

    def __init__(self, lab: Lab, users: Sequence[str] = ("alice", "bob")) -> None:
        self.lab = lab
        self.users = (ADMIN, *users)
        self.directory = lab.directory / f"security-{secrets.token_hex(4)}"
        self.authority = Holder(self.directory, "/CN=authority", hosts=())
        self._holders: dict[str, Holder] = {}

    def holder(self, user: str) -> Holder:
        """Return a user's certificate, which is also good for a server on loopback."""
        if user not in self._holders:
            self._holders[user] = self.authority.issue(f"/CN={user}")
        return self._holders[user]

    @cached_property
    def provider(self) -> oauth.Provider:
        return oauth.Provider(self.holder("provider"), PASSWORD)

    def secure(
        self,
        broker: Broker,
        protocol: str = "SASL_SSL",
        mechanism: str = "PLAIN",
        offered: Sequence[str] = BY_PASSWORD,
    ) -> Broker:
        """Give an unstarted broker's listener that protocol. Brokers log in by `mechanism`.

        For SCRAM, call `store_users` before the start, or `add_users` after it.
        """
        broker.settings |= {
            "listeners": None,
            "inter.broker.listener.name": protocol,
            "sasl.mechanism.inter.broker.protocol": mechanism,
            "sasl.enabled.mechanisms": ",".join(offered),
            "ssl.client.auth": "required",
            **self.holder(ADMIN).as_key_store(),
            **self.authority.as_trust_store(),
        }
        self.add_listener(broker, protocol, protocol, broker.address)
        broker.opener = lambda address: self.connect(address, protocol, mechanism)
        return broker

    def add_listener(self, broker: Broker, name: str, protocol: str, address: str = "") -> str:
        """Give a secured, unstarted broker another listener, and return its address."""
        address = address or f"{broker.host}:{free_port()}"
        for key, item in (
            ("listeners", f"{name}://{address}"),
            ("listener.security.protocol.map", f"{name}:{protocol}"),
        ):
            broker.settings[key] = f"{old},{item}" if (old := broker.settings.get(key)) else item
        offered = str(broker.settings["sasl.enabled.mechanisms"]).split(",")
        for mechanism in offered if "SASL" in protocol else ():
            own = self._login(mechanism, ADMIN)
            if mechanism == "PLAIN":
                users = "".join(f' user_{user}="{PASSWORD}"' for user in self.users)
                own["sasl.jaas.config"] = own["sasl.jaas.config"].replace(";", f"{users};")
            elif mechanism == "OAUTHBEARER":
                own |= {
                    "sasl.server.callback.handler.class": f"{_HANDLERS}ValidatorCallbackHandler",
                    "sasl.oauthbearer.jwks.endpoint.url": f"{self.provider.url}/keys",
                    "sasl.oauthbearer.expected.audience": oauth.AUDIENCE,
                    "sasl.oauthbearer.expected.issuer": oauth.ISSUER,
                }
            prefix = f"listener.name.{name}.{mechanism}".lower()
            broker.settings |= {f"{prefix}.{key}": value for key, value in own.items()}
        return address

    def store_users(self, zookeeper: str) -> None:
        """Write the SCRAM users to a ZooKeeper that no broker has started on."""
        with kazoo(zookeeper) as tree:
            for user in self.users:
                config = {name: sasl.stored_credential(name, PASSWORD) for name in sasl.SCRAM}
                data = json.dumps({"version": 1, "config": config}).encode()
                tree.create(f"/config/users/{user}", data, makepath=True)

    def add_users(self, broker: Broker) -> None:
        """Make the SCRAM users through a lone broker."""
        items = [sasl.upsertion(name, user, PASSWORD) for name in sasl.SCRAM for user in self.users]
        with broker.connect() as client:
            results = client.call("AlterUserScramCredentials", 0, upsertions=items).results
        assert {result.error_code for result in results} == {Code.NONE}, results

    def broker(
        self,
        protocol: str = "SASL_SSL",
        settings: Settings | None = None,
        *,
        offered: Sequence[str] = BY_PASSWORD,
        kind: BrokerKind | None = None,
    ) -> Broker:
        """Start a broker that is a cluster of its own, with all users."""
        broker = self.secure(self.lab.broker(kind=kind, start=False), protocol, offered=offered)
        broker.settings.update(settings or {})
        self.add_users(broker.start())
        return broker

    def cluster(
        self,
        kinds: Sequence[BrokerKind],
        protocol: str = "SASL_SSL",
        mechanism: str = "SCRAM-SHA-512",
        settings: Settings | None = None,
    ) -> list[Broker]:
        """Start brokers 1, 2 and so on, of those kinds, on a new ZooKeeper."""
        zookeeper = self.lab.zookeeper().address
        self.store_users(zookeeper)
        brokers = []
        for number, kind in enumerate(kinds, 1):
            broker = self.lab.broker(kind=kind, zookeeper=zookeeper, start=False)
            self.secure(broker, protocol, mechanism, sorted({*BY_PASSWORD, mechanism}))
            broker.settings |= {
                "broker.id": number,
                "offsets.topic.replication.factor": min(len(kinds), 3),
                "transaction.state.log.replication.factor": min(len(kinds), 3),
                **(settings or {}),
            }
            broker.launch()
            brokers.append(broker)
        for broker in brokers:
            broker.await_ready()
        return brokers

    def open(self, address: str, protocol: str, user: str = ADMIN) -> Client:
        """Connect, and stop short of SASL."""
        own = self.holder(user) if protocol == "SSL" else None
        return Client(address, self.authority.context(own) if "SSL" in protocol else None)

    def connect(
        self, address: str, protocol: str, mechanism: str = "PLAIN", user: str = ADMIN
    ) -> Client:
        """Connect as a user. It waits for a SCRAM user that the broker has yet to hear of."""
        secret = self.provider.token(user) if mechanism == "OAUTHBEARER" else PASSWORD

        def admitted() -> Client | None:
            client = self.open(address, protocol, user)
            try:
                if "SASL" in protocol:
                    sasl.log_in(client, mechanism, user, secret)
            except sasl.LoginError:
                client.__exit__()
                return None
            return client

        return until(admitted, f"a login of {user} by {mechanism}")

    def client_settings(
        self, protocol: str, mechanism: str = "PLAIN", user: str = ADMIN
    ) -> dict[str, object]:
        """Return the settings of a Java client, or of one of zooka's tools."""
        settings: dict[str, object] = {"security.protocol": protocol}
        if "SSL" in protocol:
            settings |= self.authority.as_trust_store()
        if protocol == "SSL":
            settings |= self.holder(user).as_key_store()
        if "SASL" in protocol:
            settings |= {"sasl.mechanism": mechanism, **self._login(mechanism, user)}
        return settings

    def client_file(self, protocol: str, mechanism: str = "PLAIN", user: str = ADMIN) -> Path:
        return self.write(self.client_settings(protocol, mechanism, user))

    def write(self, settings: Settings) -> Path:
        path = self.directory / f"{secrets.token_hex(4)}.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return path

    def _login(self, mechanism: str, user: str) -> dict[str, str]:
        if mechanism != "OAUTHBEARER":
            return {"sasl.jaas.config": login_module(mechanism, user, PASSWORD)}
        trust = " ".join(f'{key}="{it}"' for key, it in self.authority.as_trust_store().items())
        options = f'clientId="{user}" clientSecret="{PASSWORD}" {trust}'
        return {
            "sasl.jaas.config": f"{_HANDLERS}LoginModule required {options};",
            "sasl.login.callback.handler.class": f"{_HANDLERS}LoginCallbackHandler",
            "sasl.oauthbearer.token.endpoint.url": f"{self.provider.url}/token",
        }


def login_module(mechanism: str, user: str, password: str, more: str = "") -> str:
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    return f'{PACKAGE}.{module} required username="{user}" password="{password}" {more};'
