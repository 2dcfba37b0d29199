"""Certificates and their stores, made with openssl and keytool as operators make them."""

import secrets
import ssl
from collections.abc import Sequence
from pathlib import Path

from harness.process import run

STORE_PASSWORD = "store-hush"
KEY_PASSWORD = "key-hush"
LOCAL = ("DNS:localhost", "IP:127.0.0.1")
EC = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")
RSA = ("rsa:2048",)


def openssl(*words: str | Path) -> str:
    return run(["openssl", *words]).stdout


def keytool(*words: str | Path) -> str:
    brief = ("-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC")
    return run(["keytool", *brief, *words, "-noprompt"]).stdout


class Holder:
    """A private key and its certificate. With no `issuer` it is an authority that signs itself."""

    def __init__(
        self,
        directory: Path,
        subject: str,
        issuer: "Holder | None" = None,
        *,
        hosts: Sequence[str] = LOCAL,
        algorithm: Sequence[str] = EC,
        is_authority: bool = False,
    ) -> None:
        """`subject` is in openssl's form, such as /O=Org/CN=name."""
        self.directory = directory / secrets.token_hex(4)
        self.directory.mkdir(parents=True)
        self.key, self.certificate = self.directory / "key.pem", self.directory / "certificate.pem"
        self.chain = self.directory / "chain.pem"
        words: list[str | Path] = ["-subj", subject, "-utf8", "-newkey", *algorithm, "-nodes"]
        if issuer:
            words += ["-CA", issuer.certificate, "-CAkey", issuer.key]
        if issuer and not is_authority:
            words += ["-addext", "basicConstraints=CA:FALSE"]
        if hosts:
            words += ["-addext", f"subjectAltName={','.join(hosts)}"]
        openssl("req", "-x509", *words, "-keyout", self.key, "-out", self.certificate)
        issuers = issuer.chain.read_text() if issuer else ""
        self.chain.write_text(self.certificate.read_text() + issuers)

    def issue(self, subject: str, hosts: Sequence[str] = LOCAL) -> "Holder":
        return Holder(self.directory, subject, self, hosts=hosts)

    def pkcs12(self, *options: str) -> Path:
        # A new file each time, since a broker may be reading an earlier one.
        store = self.directory / f"{secrets.token_hex(4)}.p12"
        files = ("-in", self.chain, "-inkey", self.key, "-out", store)
        openssl("pkcs12", "-export", *files, "-passout", f"pass:{STORE_PASSWORD}", *options)
        return store

    def as_key_store(self) -> dict[str, object]:
        """Return Kafka's settings that make this a broker's or a client's own certificate."""
        return {
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": self.pkcs12(),
            "ssl.keystore.password": STORE_PASSWORD,
        }

    def as_trust_store(self) -> dict[str, object]:
        return {"ssl.truststore.type": "PEM", "ssl.truststore.location": self.certificate}

    def context(self, own: "Holder | None" = None) -> ssl.SSLContext:
        """Return a client's TLS that trusts this certificate, and shows that of `own`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.certificate)
        if own:
            context.load_cert_chain(own.chain, own.key)
        return context
