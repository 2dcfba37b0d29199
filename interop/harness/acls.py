"""ACLs in the words of Kafka's tools, and a broker that enforces them on users who log in."""

from collections.abc import Iterable
from typing import Any

from harness.client import Client
from harness.codes import Code
from harness.lab import Lab
from harness.process import free_port
from harness.servers import Broker, BrokerKind, Settings

AUTHORIZER = {"authorizer.class.name": "kafka.security.authorizer.AclAuthorizer"}
ANY = 1

_RESOURCES = ["Topic", "Group", "Cluster", "TransactionalId", "DelegationToken", "User"]
_PERMISSIONS = ["Deny", "Allow"]
_OPERATIONS = [
    *("All", "Read", "Write", "Create", "Delete", "Alter", "Describe", "ClusterAction"),
    *("DescribeConfigs", "AlterConfigs", "IdempotentWrite", "CreateTokens", "DescribeTokens"),
]


def acl(line: str) -> dict[str, Any]:
    """Read `Allow alice Read Topic orders [HOST]`, where `name*` is a prefix."""
    permission, user, operation, resource, *rest = line.split()
    name = rest[0] if rest else "kafka-cluster"
    is_prefix = name.endswith("*") and name != "*"
    return {
        "resource_type": _RESOURCES.index(resource) + 2,
        "resource_name": name[:-1] if is_prefix else name,
        "resource_pattern_type": 4 if is_prefix else 3,
        "principal": f"User:{user}",
        "host": rest[1] if len(rest) > 1 else "*",
        "operation": _OPERATIONS.index(operation) + 2,
        "permission_type": _PERMISSIONS.index(permission) + 2,
    }


def acl_filter(**fields: Any) -> dict[str, Any]:
    """Return a filter that matches everything, but for `fields`."""
    codes = ["resource_type_filter", "pattern_type_filter", "operation", "permission_type"]
    texts = ["resource_name_filter", "principal_filter", "host_filter"]
    return {**dict.fromkeys(codes, ANY), **dict.fromkeys(texts), **fields}


def grant(client: Client, *lines: str) -> None:
    answer = client.call("CreateAcls", 3, creations=[acl(line) for line in lines])
    assert {result.error_code for result in answer.results} == {Code.NONE}, answer


def revoke(client: Client, user: str) -> None:
    filters = [acl_filter(principal_filter=f"User:{user}")]
    [result] = client.call("DeleteAcls", 3, filters=filters).filter_results
    assert result.error_code == Code.NONE, result


class Guarded:
    """A broker whose usual listener is a super user's, with a second one for PLAIN logins."""

    def __init__(
        self,
        lab: Lab,
        users: Iterable[str],
        settings: Settings | None = None,
        *,
        kind: BrokerKind | None = None,
        zookeeper: str | None = None,
    ) -> None:
        self.broker: Broker = lab.broker(kind=kind, zookeeper=zookeeper, start=False)
        self.address = f"{self.broker.host}:{free_port()}"
        passwords = " ".join(f'user_{user}="secret"' for user in users)
        module = "org.apache.kafka.common.security.plain.PlainLoginModule"
        self.broker.settings |= {
            **AUTHORIZER,
            "super.users": "User:nobody; User:ANONYMOUS",
            "listeners": f"PLAINTEXT://{self.broker.address},SASL_PLAINTEXT://{self.address}",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
                f"{module} required {passwords};"
            ),
            "connection.failed.authentication.delay.ms": 0,
            **(settings or {}),
        }
        self.broker.start()

    def connect(self, user: str) -> Client:
        client = Client(self.address)
        assert client.call("SaslHandshake", 1, mechanism="PLAIN").error_code == Code.NONE
        answer = client.call("SaslAuthenticate", 2, auth_bytes=f"\0{user}\0secret".encode())
        assert answer.error_code == Code.NONE, answer
        return client
