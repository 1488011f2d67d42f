"""A headless Chromium, driven through the DevTools protocol on a pair of pipes."""

import json
import os
import shutil
import signal
import subprocess
from multiprocessing import connection

import pytest

from support import need

FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
]
PATIENCE_SECONDS = 120


class Browser:
    def __init__(self, process):
        self.events = []
        self._process, self._unread, self._session, self._calls = process, b"", {}, 0
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log"):
            self.call(f"{domain}.enable")
        speeds = {"latency": 0, "downloadThroughput": 0, "uploadThroughput": 0}
        self.call("Network.emulateNetworkConditions", offline=True, **speeds)

    def open(self, path, *, width=1200, policy=True):
        """Without its content security `policy`, a page has only its escaping to rely on."""
        view = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **view)
        self.call("Page.setBypassCSP", enabled=not policy)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.events.append(self._receive())

    def evaluate(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression):
        """An expression's value for each element `e`."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"Promise.all({elements}.map(async e => {expression}))")

    def requests(self):
        urls = (sent["request"]["url"] for sent in self.seen("Network.requestWillBeSent"))
        return [url for url in urls if not url.startswith("data:")]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != self._calls:
            self.events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        pipe = self._process.stdout
        while b"\0" not in self._unread:
            assert connection.wait([pipe], PATIENCE_SECONDS), "Chromium does not answer"
            data = pipe.read(1 << 20)
            assert data, "Chromium has ended"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    need(program, "needs Chromium")
    profile = f"--user-data-dir={tmp_path_factory.mktemp('chromium')}"
    # Chromium takes commands on descriptor 3, and answers on 4.
    shell = ["bash", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "bash"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*shell, program, profile, *FLAGS], process_group=0, **pipes) as process:
        try:
            yield Browser(process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
