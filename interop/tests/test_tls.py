"""TLS on a listener: stores, client certificates and renewal. Apache Kafka passes these too."""

import os
import shutil
import ssl

import pytest

from harness.batches import batch
from harness.certificates import KEY_PASSWORD, RSA, STORE_PASSWORD, Holder, keytool, openssl
from harness.client import Client, produce_fields
from harness.codes import Code
from harness.process import run
from harness.programs import zooka
from harness.secured import Security
from harness.servers import kazoo
from harness.wait import until

STORE_KEYS = ("type", "location", "password")


def prefixed(listener, settings):
    return {f"listener.name.{listener.lower()}.{key}": value for key, value in settings.items()}


def bare_broker(security, **holders):
    """Return an unstarted broker whose stores are set for its first listener alone."""
    broker = security.secure(security.lab.broker(start=False), "SSL")
    own = {key: broker.settings.pop(key) for key in list(broker.settings) if key.startswith("ssl.")}
    broker.settings |= prefixed("SSL", own)
    broker.settings["delegation.token.secret.key"] = "token-hush"
    addresses = {}
    for name, settings in holders.items():
        addresses[name] = security.add_listener(broker, name.upper(), "SSL")
        broker.settings |= prefixed(name, settings)
    return broker, addresses


def principal(address, context):
    """Return the name that the broker knows a client by, or None if it is not let in."""
    try:
        with Client(address, context) as client:
            return client.call("CreateDelegationToken", 2).principal_name
    except (ssl.SSLError, ConnectionError):
        return None


def served_certificate(address, context):
    with Client(address, context) as client:
        return ssl.DER_cert_to_PEM_cert(client.socket.getpeercert(binary_form=True))


def one_line(text, joint=" "):
    return f"{joint}\\\n  ".join(text.splitlines())


def test_every_store_that_openssl_writes(own_lab):
    security = Security(own_lab)
    root = security.authority
    middle = Holder(root.directory, "/CN=middle", root, hosts=(), is_authority=True)

    def pkcs12(*options):
        holder = Holder(root.directory, "/CN=p12", middle, algorithm=RSA)
        return holder.as_key_store() | {"ssl.keystore.location": holder.pkcs12(*options)}

    def key(holder, *options):
        return openssl(
            "pkcs8", "-topk8", "-in", holder.key, "-passout", f"pass:{KEY_PASSWORD}", *options
        )

    holder, triple_des = middle.issue("/CN=pem"), ("-v1", "PBE-SHA1-3DES")
    whole = holder.directory / "whole.pem"
    whole.write_text(key(holder, *triple_des) + holder.chain.read_text(), newline="\r\n")
    inline = {
        "ssl.keystore.type": "PEM",
        # Kafka finds several certificates only if they keep their line breaks.
        "ssl.keystore.certificate.chain": one_line(holder.chain.read_text(), "\\n"),
    }
    sealed = {"ssl.key.password": KEY_PASSWORD}
    stores = {
        "modern": pkcs12(),
        "legacy": pkcs12("-legacy"),
        "file": {"ssl.keystore.type": "PEM", "ssl.keystore.location": whole} | sealed,
        "inline": inline | {"ssl.keystore.key": one_line(holder.key.read_text())},
        "sealed": inline | sealed | {"ssl.keystore.key": one_line(key(holder, *triple_des))},
    }
    if own_lab.server == "zooka":
        # Java 17 cannot read OpenSSL's default.
        stores["aes"] = inline | sealed | {"ssl.keystore.key": one_line(key(holder))}
    broker, addresses = bare_broker(security, **stores)
    broker.start()
    for name, address in addresses.items():
        assert principal(address, root.context()) == "ANONYMOUS", name


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "algorithm"), [("JKS", "RSA"), ("JKS", "EC"), ("PKCS12", "EC")])
def test_the_stores_of_kafkas_own_instructions(own_lab, kind, algorithm):
    """They give a certificate of version 1, whose host is its common name."""
    security = Security(own_lab)
    root, folder = security.authority, security.directory
    keys, trusted, request, signed = (folder / name for name in ("keys", "trust", "csr", "signed"))
    password = KEY_PASSWORD if kind == "JKS" else STORE_PASSWORD
    store = ("-storetype", kind, "-storepass", STORE_PASSWORD, "-keystore")
    own = (*store, keys, "-alias", "own", "-keypass", password)
    keytool("-genkeypair", *own, "-keyalg", algorithm, "-dname", "CN=localhost, O=Org")
    keytool("-certreq", *own, "-file", request)
    issuer = ("-CA", root.certificate, "-CAkey", root.key)
    openssl("x509", "-req", *issuer, "-in", request, "-out", signed)
    for path in (keys, trusted):
        keytool("-importcert", *store, path, "-alias", "root", "-file", root.certificate)
    keytool("-importcert", *own, "-file", signed)
    settings = {"ssl.key.password": password}
    for name, path in (("keystore", keys), ("truststore", trusted)):
        values = (kind, path, STORE_PASSWORD)
        settings |= {f"ssl.{name}.{key}": it for key, it in zip(STORE_KEYS, values, strict=True)}
    broker = security.secure(own_lab.broker(start=False), "SSL")
    address = f"localhost:{broker.port}"
    broker.settings |= settings | {"advertised.listeners": f"SSL://{address}"}
    broker.opener = lambda _: Client(address, root.context(security.holder("bob")))
    with broker.start().connect() as client:
        client.create_topic()

    def topics(at, **more):
        file = security.write(settings | {"security.protocol": "SSL"} | more)
        words = ["topics", "--list", "--bootstrap-server", at, "--command-config", file]
        return run([zooka(), *words], check=False)

    assert topics(address).stdout.startswith("topic-")
    assert "a name that the certificate has" in topics(broker.address).stderr
    assert topics(broker.address, **{"ssl.endpoint.identification.algorithm": ""}).returncode == 0
    assert "store's password" in topics(address, **{"ssl.truststore.password": "wrong"}).stderr


def test_certificates_name_users(own_lab):
    security = Security(own_lab)
    root = security.authority
    stores = security.holder("admin").as_key_store() | root.as_trust_store()
    asking = stores | {"ssl.client.auth": "requested"}
    old = {"ssl.enabled.protocols": "TLSv1.2,TLSv1.1"}
    old["ssl.cipher.suites"] = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
    broker, addresses = bare_broker(security, asking=asking, deaf=stores, old=asking | old)
    broker.settings["ssl.principal.mapping.rules"] = "RULE:^CN=(.*?),OU=Services$/$1_svc/L,DEFAULT"
    broker.start()
    odd = root.issue("/DC=org/C=DE/O=Müller, Söhne \\+ Co/emailAddress=a@b.c/UID=7/CN=a=b")
    expected = (
        "CN=a\\=b,UID=7,1.2.840.113549.1.9.1=#16056140622e63,O=Müller\\, Söhne \\+ Co,C=DE,DC=org"
    )
    assert principal(broker.address, root.context(odd)) == expected
    service = root.context(root.issue("/OU=Services/CN=Billing"))
    stranger = root.context(Holder(root.directory, "/CN=authority", hosts=()).issue("/CN=admin"))
    for address, names in (
        (broker.address, ["billing_svc", None, None]),
        (addresses["asking"], ["billing_svc", "ANONYMOUS", None]),
        (addresses["old"], ["billing_svc", "ANONYMOUS", None]),
        (addresses["deaf"], ["ANONYMOUS"] * 3),
    ):
        assert [principal(address, it) for it in (service, root.context(), stranger)] == names
    with Client(addresses["old"], service) as client:
        assert client.socket.cipher()[:2] == ("ECDHE-ECDSA-AES128-GCM-SHA256", "TLSv1.2")


def test_records_of_any_size_pass_whole(own_lab):
    broker = Security(own_lab).broker("SSL", {"message.max.bytes": 8 << 20})
    sizes = [1, 4000, 16_300, 16_384, 17_000, 131_072, 1 << 20, 5 << 20, 3, 300_000] * 2
    values = [os.urandom(size) for size in sizes]
    with broker.connect() as client:
        topic = client.create_topic()
        for value in values:
            client.send("Produce", 9, **produce_fields(topic, batch(value)))
        for _ in values:
            assert client.receive().responses[0].partition_responses[0].error_code == Code.NONE
        assert client.values(topic) == values


def alter(client, settings):
    configs = [{"name": key, "value": str(value)} for key, value in settings.items()]
    resources = [{"resource_type": 4, "resource_name": "1", "configs": configs}]
    return client.call("IncrementalAlterConfigs", 1, resources=resources).responses[0].error_code


def test_a_certificate_is_replaced_without_a_restart(own_lab):
    security = Security(own_lab)
    root, context = security.authority, security.authority.context(security.holder("bob"))
    broker = security.broker("SSL", {"password.encoder.secret": "encoder-hush"})

    def await_served(holder):
        wanted = holder.certificate.read_text()
        until(lambda: served_certificate(broker.address, context) == wanted, "the new certificate")

    second, third = root.issue("/CN=admin"), root.issue("/CN=admin")
    with broker.connect() as client:
        for unfit in (
            root.issue("/CN=other").as_key_store(),
            root.issue("/CN=admin", hosts=["IP:127.0.0.1"]).as_key_store(),
            Holder(root.directory, "/CN=admin").as_key_store(),
            second.as_key_store() | {"ssl.keystore.password": "wrong"},
        ):
            assert alter(client, prefixed("SSL", unfit)) == Code.INVALID_REQUEST, unfit
        store = second.as_key_store()
        assert alter(client, store) == Code.INVALID_REQUEST
        assert alter(client, prefixed("SSL", store)) == Code.NONE
        await_served(second)
        path = shutil.copy(third.pkcs12(), store["ssl.keystore.location"])
        assert alter(client, prefixed("SSL", {"ssl.keystore.location": path})) == Code.NONE
        await_served(third)
        client.create_topic()


@pytest.mark.slow
@pytest.mark.zooka_only
def test_stored_passwords_pass_between_kafka_and_zooka(own_lab):
    security, zookeeper = Security(own_lab), own_lab.zookeeper().address
    store = prefixed("SSL", security.holder("admin").as_key_store())

    def start(kind, **secrets):
        broker = security.secure(own_lab.broker(kind=kind, zookeeper=zookeeper, start=False), "SSL")
        broker.settings |= {
            f"password.encoder.{key.replace('_', '.')}": it for key, it in secrets.items()
        }
        if "old_secret" in secrets or secrets["secret"] == "two":
            broker.settings["ssl.keystore.password"] = None
        return broker.start()

    first = start("kafka", secret="one")
    with first.connect() as client:
        assert alter(client, store) == Code.NONE
    first.stop()
    # Each of these can open its store only by what the one before it left in ZooKeeper.
    start("zooka", secret="two", old_secret="one").stop()
    start("kafka", secret="two").stop()
    with kazoo(zookeeper) as tree:
        stored = tree.get("/config/brokers/1")[0].decode()
    assert "encryptedPassword:" in stored
    assert STORE_PASSWORD not in stored
