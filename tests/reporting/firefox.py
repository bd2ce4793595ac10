"""A Marionette client for the system's Firefox, which Playwright cannot control."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager

from tests.processes import wait_until

_PREFERENCES = {
    "marionette.port": 0,  # any free port
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "app.normandy.enabled": False,
    "dom.push.connection.enabled": False,
    "browser.region.update.enabled": False,
}


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive_message()
        self.send("NewSession")

    def send(self, command, **parameters):
        body = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(body), body))
        self._stream.flush()
        _, _, error, result = self._receive_message()
        assert error is None, error
        return result

    def evaluate(self, expression):
        return self.send("ExecuteScript", script=f"return {expression}", args=[])["value"]

    def click(self, selector):
        self.send("ElementClick", id=self._find_element(selector))

    def type(self, selector, text):
        self.send("ElementSendKeys", id=self._find_element(selector), text=text)

    def _find_element(self, selector):
        (result,) = self.send("FindElement", using="css selector", value=selector)["value"].values()
        return result

    def _receive_message(self):
        size = b""
        while (digit := self._stream.read(1)) not in (b":", b""):
            size += digit
        return json.loads(self._stream.read(int(size)))


@contextmanager
def start_firefox(program, profile):
    lines = [f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in _PREFERENCES.items()]
    (profile / "user.js").write_text("\n".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    environment = {**os.environ, "HOME": str(profile), "MOZ_CRASHREPORTER_DISABLE": "1"}
    redirects = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **redirects) as process:
        try:
            port_file = profile / "MarionetteActivePort"
            port = int(
                wait_until(lambda: port_file.exists() and port_file.read_text(), timeout_seconds=90)
            )
            with socket.create_connection(("127.0.0.1", port), timeout=120) as connection:
                yield Firefox(connection.makefile("rwb"))
        finally:
            process.terminate()
