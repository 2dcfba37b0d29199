"""A client's side of SASL, on a raw connection."""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Generator
from typing import Any

from harness.codes import Code
from harness.connection import Connection

SCRAM = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
ITERATIONS = 4096


class LoginError(Exception):
    """Its arguments are the broker's code and message."""


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _keys(mechanism: str, password: str, salt: bytes, iterations: int) -> tuple[bytes, ...]:
    """Return the salted password, and the client's, the stored and the server's key."""
    name = SCRAM[mechanism]
    salted = hashlib.pbkdf2_hmac(name, password.encode(), salt, iterations)
    client, server = (hmac.digest(salted, word, name) for word in (b"Client Key", b"Server Key"))
    return salted, client, hashlib.new(name, client).digest(), server


def stored_credential(mechanism: str, password: str) -> str:
    """Return what a user's znode holds under the mechanism's name."""
    salt = secrets.token_bytes(16)
    _, _, stored, server = map(_base64, _keys(mechanism, password, salt, ITERATIONS))
    return f"salt={_base64(salt)},stored_key={stored},server_key={server},iterations={ITERATIONS}"


def upsertion(mechanism: str, user: str, password: str, iterations: int = ITERATIONS) -> Any:
    """Return an item of AlterUserScramCredentials."""
    salt = secrets.token_bytes(16)
    return {
        "name": user,
        "mechanism": 1 + list(SCRAM).index(mechanism),
        "iterations": iterations,
        "salt": salt,
        "salted_password": _keys(mechanism, password, salt, iterations)[0],
    }


def messages(
    mechanism: str, user: str, password: str, *, by_token: bool = False
) -> Generator[str, str, None]:
    """Yield a client's messages, and take the answers. For OAUTHBEARER the password is a token."""
    if mechanism == "PLAIN":
        yield f"\0{user}\0{password}"
    elif mechanism == "OAUTHBEARER":
        if (yield f"n,,\x01auth=Bearer {password}\x01\x01"):
            yield "\x01"
    else:
        name = user.replace("=", "=3D").replace(",", "=2C")
        first = f"n={name},r={secrets.token_hex(8)}{',tokenauth=true' * by_token}"
        challenge = yield f"n,,{first}"
        fields = dict(part.split("=", 1) for part in challenge.split(","))
        salt, last = base64.b64decode(fields["s"]), f"c=biws,r={fields['r']}"
        _, client, stored, server = _keys(mechanism, password, salt, int(fields["i"]))
        transcript, digest = f"{first},{challenge},{last}".encode(), SCRAM[mechanism]
        signature = hmac.digest(stored, transcript, digest)
        proof = bytes(a ^ b for a, b in zip(client, signature, strict=True))
        verdict = yield f"{last},p={_base64(proof)}"
        assert verdict == f"v={_base64(hmac.digest(server, transcript, digest))}"


def log_in(
    connection: Connection,
    mechanism: str,
    user: str,
    password: str,
    *,
    by_token: bool = False,
    handshake: int = 1,
) -> int:
    """Log in, and return the milliseconds that the session lasts, or 0 for no limit."""
    if code := connection.call("SaslHandshake", handshake, mechanism=mechanism).error_code:
        raise LoginError(code, None)
    exchange = messages(mechanism, user, password, by_token=by_token)
    message, life = next(exchange), 0
    while True:
        if handshake == 0:
            data = connection.call_bare(message.encode())
        else:
            answer = connection.call("SaslAuthenticate", 2, auth_bytes=message.encode())
            if answer.error_code != Code.NONE:
                raise LoginError(answer.error_code, answer.error_message)
            data, life = answer.auth_bytes, answer.session_lifetime_ms
        try:
            message = exchange.send(data.decode())
        except StopIteration:
            return life
