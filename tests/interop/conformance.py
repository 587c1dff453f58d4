"""Runs sdk/cases.toml against each client library, or against those that are named."""

import os
import re
import signal
import sys
import tempfile
import time
import tomllib
from contextlib import ExitStack
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit
from uuid import uuid4

from drivers import DRIVERS, Driver, driver
from processes import ROOT, daemon, free_address, free_port, shell, store
from relay import Relay

FOLDER = ROOT / "tests/interop/sdk"
NAME, HOSTS = "limiterd.test", ("127.0.0.2", "127.0.0.3")
ENVIRONMENT = {"LIMITERD_ADDR": free_address(), "LIMITERD_TOKEN": "from-the-environment"}
Fields = dict[str, Any]


class OtherService(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        asked = dict(parse_qsl(urlsplit(self.path).query))
        self.send_response_only(int(asked.get("status", 200)))
        self.send_header("retry-after", asked.get("retry_after", "0"))
        self.send_header("content-length", "0")
        self.end_headers()


def matches(expected: Any, got: Any) -> bool:
    if isinstance(expected, list):
        return got is not None and bool(expected[0] <= float(got) <= expected[1])
    return bool(got == expected or got == str(expected))


class Run:
    """One case, with its daemons."""

    def __init__(self, stack: ExitStack, case: Fields, driver: Driver, framework: str) -> None:
        self.stack, self.driver, self.framework = stack, driver, framework
        self.log_start, self.site = len(driver.log.read_text()), ""
        folder, count = stack.enter_context(tempfile.TemporaryDirectory()), case.get("daemons", 1)
        self.client: Fields = {it: case[it] for it in ("token", "fail_open") if it in case}
        reach, token, port = case.get("reach"), case.get("token"), free_port()
        storage = (
            f"--store {redis} --store-prefix {uuid4().hex}"
            if count > 1
            else f"--state-dir {folder}/state"
        )
        self.flags = f"--config {FOLDER}/limits.toml {storage} 2>/dev/null"
        listens = [free_address() for _ in range(count)]
        if reach == "environment":
            listens, token = [ENVIRONMENT["LIMITERD_ADDR"]], ENVIRONMENT["LIMITERD_TOKEN"]
        elif reach == "unix":
            listens = [f"unix:{folder}/socket"]
        elif reach == "name":
            listens = [f"{host}:{port}" for host in HOSTS]
            self.flags += f" --tls-cert {cert} --tls-key {cert}.key --tls-client-ca {cert}"
        if token:
            Path(folder, "token").write_text(token)
            self.flags += f" --token-file {folder}/token"
        self.daemons = [stack.enter_context(daemon(self.flags, it)) for it in listens]

        if reach == "relay":
            self.relay = Relay(listens[0])
            self.client["address"] = self.relay.address
        elif reach == "name":
            self.client |= {"address": f"https://{NAME}:{port}", "pem": cert}
        elif reach != "environment":
            self.client["address"] = ",".join(listens)
        self.do({"do": "connect"})

    def check(self, step: Fields) -> None:
        for _ in range(step.get("times", 1)):
            deadline = time.monotonic() + step.get("eventually", 0)
            while True:
                started = time.monotonic()
                result = self.do(step) | {"ms": 1000 * (time.monotonic() - started)}
                log = self.driver.log.read_text()[self.log_start :]
                expected = {"error": None} | step.get("gives", {})
                is_right = all(matches(it, result.get(name)) for name, it in expected.items())
                if is_right and re.search(step.get("logs", ""), log):
                    break
                assert time.monotonic() < deadline, f"{step}\ngave {result}\n{log}"
                time.sleep(0.02)

    def do(self, step: Fields) -> Fields:
        first = self.daemons[0]
        match step["do"]:
            case "freeze" | "thaw" as what:
                first.process.send_signal(signal.SIGSTOP if what == "freeze" else signal.SIGCONT)
                if what == "freeze":
                    os.waitpid(first.process.pid, os.WUNTRACED)
            case "kill":
                first.kill()
                # A call that meets the connection as it closes cannot be resent.
                time.sleep(0.05)
            case "restart":
                self.daemons[0] = self.stack.enter_context(daemon(self.flags, first.address))
            case "cut":
                # Else it could be an answer to a ping.
                time.sleep(0.05)
                self.relay.cut_at_the_next_answer()
            case "disconnect":
                self.relay.disconnect()
            case "pause":
                time.sleep(step["seconds"])
            case "count":
                return {"fewest": min(it.total("decisions_total") for it in self.daemons)}
            case "get" if step.get("background"):
                Thread(target=self.get, args=[step], daemon=True).start()
            case "get":
                return self.get(step)
            case "connect":
                return self.driver.ask(**{"fail_open": True} | self.client | step)
            case "serve":
                port = free_port()
                self.site = f"127.0.0.1:{port}"
                return self.driver.ask(
                    **{"trusted": []} | step, port=port, framework=self.framework
                )
            case "fetch":
                asked = urlencode(
                    [(it, step[it]) for it in ("status", "retry_after") if it in step]
                )
                url = f"http://127.0.0.1:{other.server_port}/?{asked}"
                return self.driver.ask(**item(step), url=url, framework=self.framework)
            case _:
                lists = {
                    it: [*map(item, step[it])]
                    for it in ("items", "charges", "refunds")
                    if it in step
                }
                return self.driver.ask(**item(step) | lists)
        return {}

    def get(self, step: Fields) -> Fields:
        times = step.get("repeated", 1)
        headers = {name: it * times for name, it in step.items() if name.startswith("x-")}
        connection = HTTPConnection(self.site, timeout=30)
        connection.request("GET", "/", headers=headers)
        with connection.getresponse() as response:
            got = {name.lower(): value for name, value in response.getheaders()}
            return got | {"status": response.status, "body": response.read().decode()}


def item(given: Fields) -> Fields:
    empty = dict.fromkeys(["policy", "tier", "priority", "id"], "")
    return empty | {"key": "ann", "cost": 1, "max_wait": 0} | given


def run_all(language: str) -> int:
    command, frameworks = DRIVERS[language]
    # The name has an address for each daemon, as that of a headless service has.
    setup = f"mount --bind {scratch}/hosts /etc/hosts && mount --bind /dev/null /etc/resolv.conf"
    words, failures = ["unshare", "-rm", "bash", "-c", f"{setup} && exec {command}"], 0
    with driver(words, os.environ | ENVIRONMENT) as it:
        for case in tomllib.loads((FOLDER / "cases.toml").read_text())["case"]:
            is_http = any(step["do"] in ("serve", "fetch") for step in case["steps"])
            for framework in frameworks if is_http else [""]:
                with ExitStack() as stack:
                    run = Run(stack, case, it, framework)
                    try:
                        for step in case["steps"]:
                            run.check(step)
                    except AssertionError as failure:
                        print(
                            f"FAILED: {language} {framework}: {case['name']}\n{failure}", flush=True
                        )
                        failures += 1
    print(f"{language}: {failures} cases failed", flush=True)
    return failures


other = ThreadingHTTPServer(("127.0.0.1", 0), OtherService)
Thread(target=other.serve_forever, daemon=True).start()
with store() as redis, tempfile.TemporaryDirectory() as scratch:
    lines = ["127.0.0.1 localhost", *(f"{host} {NAME}" for host in HOSTS)]
    Path(scratch, "hosts").write_text("\n".join(lines) + "\n")
    # One certificate serves both sides, and is their authority.
    cert = f"{scratch}/cert"
    shell(
        f"openssl req -x509 -days 1 -out {cert} -keyout {cert}.key -noenc -newkey ec"
        f" -pkeyopt ec_paramgen_curve:P-256 -subj /CN={NAME} -addext subjectAltName=DNS:{NAME}"
        " -addext basicConstraints=critical,CA:FALSE"
    )
    sys.exit(sum(map(run_all, sys.argv[1:] or DRIVERS)) > 0)
