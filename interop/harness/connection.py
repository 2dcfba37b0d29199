"""A raw connection to a broker: any request at any version, with no retries."""

import socket
import ssl
import struct
from collections import deque
from io import BytesIO
from typing import Any, Self

from harness import schema
from harness.wait import DEADLINE_SECONDS


def framed(payload: bytes) -> bytes:
    return struct.pack(">i", len(payload)) + payload


def request(api_name: str, version: int, correlation_id: int = 0, /, **fields: Any) -> bytes:
    """Encode a request's header and body, without the length in front."""
    api = schema.apis()[api_name]
    header = {
        "request_api_key": api.key,
        "request_api_version": version,
        "correlation_id": correlation_id,
        "client_id": "interop",
    }
    header_version = 2 if version in api.request.flexible else 1
    if (api_name, version) == ("ControlledShutdown", 0):
        header_version = 0
    head = schema.encode(schema.message("RequestHeader"), header_version, header)
    return head + schema.encode(api.request, version, fields)


class Connection:
    def __init__(self, address: str, tls: ssl.SSLContext | None = None) -> None:
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host.strip("[]"), int(port)), DEADLINE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self._incoming = self.socket.makefile("rb")
        self._sent = 0
        self._awaited: deque[tuple[int, str, int]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._incoming.close()
        self.socket.close()

    def call(self, api_name: str, version: int, /, **fields: Any) -> Any:
        self.send(api_name, version, **fields)
        return self.receive()

    def call_bare(self, payload: bytes) -> bytes:
        """Exchange frames that have no header, as SASL does after its first handshake version."""
        self.socket.sendall(framed(payload))
        return self._read(int.from_bytes(self._read(4)))

    def send(self, api_name: str, version: int, /, **fields: Any) -> None:
        self._sent += 1
        self.socket.sendall(framed(request(api_name, version, self._sent, **fields)))
        if api_name != "Produce" or fields.get("acks"):
            self._awaited.append((self._sent, api_name, version))

    def receive(self, *, layout: int | None = None) -> Any:
        """Decode the next response, in the `layout` of another version if one is given."""
        correlation_id, api_name, version = self._awaited.popleft()
        version = version if layout is None else layout
        response = schema.apis()[api_name].response
        [size] = struct.unpack(">i", self._read(4))
        data = BytesIO(self._read(size))
        flexible_header = version in response.flexible and api_name != "ApiVersions"
        header = schema.decode(schema.message("ResponseHeader"), int(flexible_header), data)
        if header.correlation_id != correlation_id:
            raise schema.MalformedError(f"got answer {header.correlation_id} for {correlation_id}")
        body = schema.decode(response, version, data)
        if rest := data.read():
            raise schema.MalformedError(f"{len(rest)} bytes follow {api_name} v{version}")
        return body

    def hangs_up(self) -> bool:
        """Wait for the broker's next move, and tell whether it closed the connection."""
        try:
            return not self._incoming.peek(1)
        except ConnectionResetError:
            return True

    def _read(self, size: int) -> bytes:
        data = self._incoming.read(size)
        if len(data) < size:
            raise ConnectionError("the broker closed the connection")
        return data
