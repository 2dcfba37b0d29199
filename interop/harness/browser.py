"""Headless Chromium, driven by the WebDriver protocol."""

import base64
import json
import os
import shutil
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from harness.lab import Lab
from harness.process import free_port
from harness.servers import LOOPBACK
from harness.wait import DEADLINE_SECONDS, until

ENTER, LEFT, UP, RIGHT, DOWN = "\ue007", "\ue012", "\ue013", "\ue014", "\ue015"

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-sync",
    # No name resolves, so neither a page nor Chromium itself reaches beyond this machine.
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
)
_VISIBLE = """
    const [selector, text] = arguments;
    return [...document.querySelectorAll(selector)]
        .filter((element) => element.checkVisibility() && element.innerText.includes(text))
"""


class BrowserError(Exception):
    pass


class Browser:
    """One window. Elements are named by a CSS selector, and by a text that they must hold."""

    def __init__(self, lab: Lab) -> None:
        chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
        if not (chromium and driver):
            raise RuntimeError("install Debian's chromium and chromium-driver, or their like")
        self._port = free_port()
        process = lab.spawn("chromedriver", [driver, f"--port={self._port}"])
        process.await_output("started successfully")
        flags = [*_FLAGS, f"--user-data-dir={process.directory / 'profile'}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        wanted = {
            "goog:chromeOptions": {"binary": chromium, "args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }
        self._session = "/session"
        self._session += "/" + self._call("", capabilities={"alwaysMatch": wanted})["sessionId"]
        self.emulate()

    def close(self) -> None:
        self._call("", method="DELETE")

    def emulate(self, width: int = 1280, height: int = 800, scheme: str = "light") -> None:
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self._call("/goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=screen)
        self._call("/goog/cdp/execute", cmd="Emulation.setEmulatedMedia", params=media)

    def open(self, url: str) -> None:
        self._call("/url", url=url)

    def run(self, script: str, *arguments: object) -> Any:
        return self._call("/execute/sync", script=script, args=arguments)

    def texts(self, selector: str, holding: str = "") -> list[str]:
        """Return what the visible elements say, with each run of spaces as one."""
        found = self.run(_VISIBLE + ".map((element) => element.innerText)", selector, "")
        return [text for raw in found if holding in (text := " ".join(raw.split()))]

    def see(self, selector: str, text: str = "") -> list[str]:
        """Wait until some element holds the text, and return the texts of all that do."""
        try:
            return until(lambda: self.texts(selector, text), f"{text!r} in {selector}", pause=0.1)
        except TimeoutError as error:
            error.add_note(f"The page says: {self.texts('body')}")
            raise

    def click(self, selector: str, text: str = "") -> None:
        self._act(selector, text, "click")

    def type(self, selector: str, keys: str) -> None:
        self._act(selector, "", "value", text=keys)

    def clear(self, selector: str) -> None:
        self._act(selector, "", "clear")

    def choose(self, selector: str, option: str) -> None:
        """Choose from a list as a keyboard does, by the first letters."""
        self.type(selector, option)

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self._call("/screenshot", method="GET")))

    def faults(self) -> list[str]:
        """Return the exceptions and breaches of policy since the last call."""
        entries = self._call("/se/log", type="browser")
        return [entry["message"] for entry in entries if entry["source"] != "network"]

    def _act(self, selector: str, holding: str, action: str, **body: Any) -> None:
        def done() -> bool:
            # A live page may replace the element between the two calls.
            with suppress(BrowserError):
                for element in self.run(_VISIBLE, selector, holding):
                    [reference] = element.values()
                    self._call(f"/element/{reference}/{action}", **body)
                    return True
            return False

        until(done, f"{selector} {holding!r} to take a {action}", pause=0.1)

    def _call(self, path: str, *, method: str = "POST", **body: object) -> Any:
        connection = HTTPConnection(LOOPBACK, self._port, timeout=DEADLINE_SECONDS)
        try:
            content = json.dumps(body) if method == "POST" else None
            connection.request(method, self._session + path, content)
            response = connection.getresponse()
            value = json.load(response)["value"]
        finally:
            connection.close()
        if response.status != 200:
            raise BrowserError(value["message"])
        return value
