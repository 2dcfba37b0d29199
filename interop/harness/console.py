"""The console's API and `/metrics`, as a script or Prometheus calls them."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPMessage
from typing import Any, Self
from urllib.parse import urlencode

from harness import programs
from harness.lab import Lab
from harness.process import Process
from harness.servers import LOOPBACK
from harness.wait import DEADLINE_SECONDS, until


@dataclass(frozen=True)
class Answer:
    status: int
    headers: HTTPMessage
    text: str

    @property
    def json(self) -> Any:
        return json.loads(self.text)


@dataclass(frozen=True)
class Console:
    port: int
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, server: Process) -> Self:
        """Return the console that a process names in its banner."""
        server.await_output("  Console  ")
        found = until(lambda: re.search(r"Console +http://.*:(\d+)\n", server.stdout()), "a URL")
        return cls(int(found[1]))

    @classmethod
    def start(cls, lab: Lab, *flags: str) -> Self:
        """Run `zooka console`."""
        listener = f"--listener={LOOPBACK}:0"
        return cls.of(lab.spawn("console", [programs.zooka(), "console", listener, *flags]))

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}/"

    def as_user(self, user: str, password: str) -> "Console":
        credentials = base64.b64encode(f"{user}:{password}".encode()).decode()
        return Console(self.port, {"Authorization": f"Basic {credentials}"})

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: Mapping[str, str] | None = None,
    ) -> Answer:
        connection = HTTPConnection(LOOPBACK, self.port, timeout=DEADLINE_SECONDS)
        try:
            sent = {"Content-Type": "application/json", **self.headers, **(headers or {})}
            connection.request(method, path, None if body is None else json.dumps(body), sent)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def api(self, method: str, route: str, body: object = None, /, **query: object) -> Answer:
        return self.request(method, f"/api/v1/{route}?{urlencode(query)}", body)

    def get(self, route: str, /, **query: object) -> Any:
        answer = self.api("GET", route, **query)
        assert answer.status == 200, answer.text
        return answer.json

    def metrics(self) -> dict[str, float]:
        """Return each sample by its name and labels, as they are written."""
        answer = self.request("GET", "/metrics")
        assert answer.status == 200, answer.text
        lines = (line for line in answer.text.splitlines() if not line.startswith("#"))
        return {name: float(value) for name, _, value in (line.rpartition(" ") for line in lines)}
