"""An OAuth provider on loopback: it serves a key set and signed tokens over https."""

import base64
import json
import secrets
import ssl
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

from harness.certificates import Holder, openssl

AUDIENCE, ISSUER = "kafka", "https://issuer.invalid"


def _word(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Provider:
    """Gives a token to any client id whose secret is `secret`. It ends with the test run."""

    def __init__(self, holder: Holder, secret: str) -> None:
        self._directory = holder.directory
        self.rotate()
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self._answer(200, provider.key_set)

            def do_POST(self) -> None:
                self.rfile.read(int(self.headers["Content-Length"]))
                basic = base64.b64decode(self.headers["Authorization"].split()[1]).decode()
                user, _, given = basic.partition(":")
                if given == secret:
                    self._answer(200, {"access_token": provider.token(user)})
                else:
                    self._answer(401, {"error": "invalid_client"})

            def _answer(self, status: int, body: object) -> None:
                data = json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_: Any) -> None:
                pass

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(holder.chain, holder.key)
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        self.url = f"https://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, daemon=True).start()

    def rotate(self) -> None:
        """Sign with a new key from now on, and publish that one alone."""
        key = self._directory / f"{secrets.token_hex(4)}.key"
        openssl("genrsa", "-out", key, "2048")
        modulus = openssl("rsa", "-in", key, "-noout", "-modulus").strip().partition("=")[2]
        public = {"kty": "RSA", "kid": key.stem, "n": _word(bytes.fromhex(modulus)), "e": "AQAB"}
        self._key, self.key_set = key, {"keys": [public]}

    def token(self, user: str, **changes: object) -> str:
        now = int(time.time())
        claims = {"sub": user, "aud": AUDIENCE, "iss": ISSUER, "iat": now, "exp": now + 3600}
        parts = [{"alg": "RS256", "kid": self._key.stem}, claims | changes]
        signed = ".".join(_word(json.dumps(part).encode()) for part in parts)
        message = self._directory / f"{secrets.token_hex(4)}.jwt"
        message.write_text(signed)
        signature = openssl("dgst", "-sha256", "-hex", "-sign", self._key, message).split()[-1]
        return f"{signed}.{_word(bytes.fromhex(signature))}"
