"""The alerts and the dashboard in deploy/, against a real Prometheus and daemons under load."""

import json
import re
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from string import Template
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from processes import ROOT, Daemon, daemon, eventually, fetch, free_address, running, shell, store

FOLDER = ROOT / "deploy/prometheus"
RULES = (FOLDER / "alerts.yml").read_text()
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
# What Grafana would fill in.
VARIABLES = {"job": "limiterd", "instance": ".+", "policy": ".+", "__rate_interval": "5m"}
LIMITS = """
[policies.default]
strategy = "token-bucket"
config = { capacity = 5, refillPerSec = 0.01 }
exempt = ["key:000000000001"]

[policies.trial]
strategy = "fixed-window"
config = { limit = 1, windowSec = "1d" }
shadow = true

[policies.roomy]
strategy = "token-bucket"
config = { capacity = 1e6, refillPerSec = 1 }

[policies.lends]
strategy = "fixed-window"
config = { limit = 1e6, windowSec = "1d" }
borrow = "200ms"

[checks.site]
limits = [{ policy = "default", key = "{header.x-user}" }]
"""
# These take a newer release, a failing disk, 262,144 waiting calls or no daemon at all.
NOT_PROVOKED = {
    "Absent",
    "StateDamaged",
    "StoreOverloaded",
    "StoreHasUnknownRecords",
    "StateBehind",
    "StateWritesFailing",
}


class Prometheus:
    def __init__(self, address: str) -> None:
        self.address = address

    def ask(self, path: str, **parameters: str) -> Any:
        return json.loads(fetch(f"http://{self.address}/api/v1/{path}?{urlencode(parameters)}"))[
            "data"
        ]

    def values(self, query: str) -> list[float]:
        return [float(it["value"][1]) for it in self.ask("query", query=query)["result"]]

    def alerts(self) -> set[str]:
        """With those that are still waiting out their `for`."""
        alerts = self.ask("alerts")["alerts"]
        for summary in (it["annotations"]["summary"] for it in alerts):
            # A label that the series lacks leaves a gap.
            assert not re.search(r"^ | $|  |<no value>|<error", summary), summary
        return {it["labels"]["alertname"].removeprefix("Limiterd") for it in alerts}


@contextmanager
def prometheus(scratch: Path, daemons: list[Daemon]) -> Iterator[Prometheus]:
    config = (FOLDER / "prometheus.yml").read_text().replace("15s", "500ms")
    config = config.replace('["127.0.0.1:9464"]', json.dumps([it.metrics for it in daemons]))
    (scratch / "prometheus.yml").write_text(
        config.replace("alerts.yml", str(FOLDER / "alerts.yml"))
    )
    server = Prometheus(free_address())
    flags = f"--config.file {scratch}/prometheus.yml --storage.tsdb.path {scratch}/series"
    with running(f"exec prometheus {flags} --web.listen-address {server.address} --log.level warn"):
        scraped = [1] * len(daemons)
        eventually(
            "all are scraped", lambda: server.values("count_over_time(up[1m]) > bool 3") == scraped
        )
        yield server


def call(url: str, body: object = None) -> None:
    """Its status does not matter here."""
    with suppress(HTTPError):
        urlopen(Request(url, json.dumps(body).encode()), timeout=30).close()


def ask_as_envoy(http: str, domain: str, key: str) -> None:
    call(
        f"{http}/json",
        {"domain": domain, "descriptors": [{"entries": [{"key": key, "value": "ann"}]}]},
    )


def load(alone: Daemon, in_fleet: Daemon, http: str) -> None:
    for it in (alone, in_fleet):
        it.command("bench --duration 2s --keys 100 --rate 1000")
        it.command("bench --requests 100 --keys 10 --policy trial")
        for _ in range(2):
            it.command("allow ann --request-id 1")
    in_fleet.command("bench --duration 1s --keys 1 --rate 1000 --policy lends")
    for key in ("user", "unknown") * 5:
        ask_as_envoy(http, "edge", key)


def wait_for_turns(stack: ExitStack, it: Daemon) -> None:
    """One call waits for a moment, and another until the end."""
    it.command("back-off ann --policy roomy --for 1s")
    it.command("allow ann --policy roomy --max-wait 10s")
    it.command("back-off bo --policy roomy --for 9m")
    stack.enter_context(running(f"limiterd allow bo --policy roomy --wait --addr {it.address}"))
    eventually("it waits", lambda: it.total("waiters"))


def make_trouble(alone: Daemon, in_fleet: Daemon, http: str, scratch: Path, url: str) -> None:
    alone.command("allow ann --tier unknown")
    for refused in ("allow ann --policy unknown", "allow ''", "list-policies"):
        shell(f"! limiterd {refused} --addr {alone.address}")
    call(f"{http}/check/unknown")
    call(f"{http}/check/site")
    ask_as_envoy(http, "unknown", "user")
    (scratch / "state/policies").unlink()
    (scratch / "limits.toml").write_text("not TOML")
    alone.command("bench --mode stream --requests 20000 --keys 1 --policy roomy --request-ids")
    alone.command("bench --mode stream --requests 50000 --keys 50000 --in-turn")
    host, port = alone.address.split(":")
    with ExitStack() as connections:
        for _ in range(30):
            connections.enter_context(socket.create_connection((host, int(port))))
        eventually("one is refused", lambda: alone.total("refused_connections_total"))
    cli = f"redis-cli -u {url}"
    shell(f"{cli} set $({cli} --scan --pattern 'limiterd:{{ann}}:default:*') nonsense")
    shell(f"! limiterd allow ann --addr {in_fleet.address}")
    # It then refuses every write.
    shell(f"{cli} config set maxmemory 1")
    assert "degraded" in in_fleet.command("allow bo --policy roomy")


def check_dashboard(server: Prometheus) -> int:
    """Every query must give numbers and, but for three, show some of the load or the trouble."""
    for variable in DASHBOARD["templating"]["list"][1:]:
        query = Template(variable["query"]).substitute(VARIABLES)
        series, label = query.removeprefix("label_values(").removesuffix(")").split(", ")
        assert server.ask(f"label/{label}/values", **{"match[]": series}), query
    targets = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    for target in targets:
        query = Template(target["expr"]).substitute(VARIABLES)
        found = server.ask("query", query=query)["result"]
        values = [float(it["value"][1]) for it in found]
        assert values and all(it >= 0 for it in values), (query, values)
        assert any(values) or re.search("store_overloads|store_up|borrow_lost", query), query
        legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        assert all(legend <= set(it["metric"]) for it in found), target
    return len(targets)


def check_rules() -> set[str]:
    """Gives the alerts' names."""
    shell(f"promtool check config {FOLDER}/prometheus.yml")
    shell(f"promtool test rules {FOLDER}/alerts.test.yml")
    tests, manual = (FOLDER / "alerts.test.yml").read_text(), (ROOT / "docs/alerts.md").read_text()
    names = re.findall(r"alert: (\w+)", RULES)
    assert names == re.findall(r"^### (\w+)$", manual, re.M)
    for name in names:
        assert f'"{name}"' in tests and f"docs/alerts.md#{name.lower()}\n" in RULES, name
    return {name.removeprefix("Limiterd") for name in names}


alerts = check_rules()
with ExitStack() as stack:
    scratch, http = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_address()
    for name in ("limits.toml", "fleet.toml"):
        (scratch / name).write_text(LIMITS)
    (scratch / "secret").write_text("secret")
    url = stack.enter_context(store())
    flags = (
        f"--config {scratch}/limits.toml --state-dir {scratch}/state --http-listen {http} "
        "--envoy-config examples/envoy/rules.yaml --max-memory 1MiB --max-connections 20 "
        f"--admin-token-file {scratch}/secret"
    )
    alone = stack.enter_context(daemon(flags))
    in_fleet = stack.enter_context(daemon(f"--config {scratch}/fleet.toml --store {url}"))
    doomed = stack.enter_context(daemon(""))
    server = stack.enter_context(prometheus(scratch, [alone, in_fleet, doomed]))

    # A counter that appears only when it has risen would show no rate.
    exported = set(server.ask("label/__name__/values"))
    assert not set(re.findall(r"limiterd_\w+", RULES)) - exported
    assert not server.alerts(), server.alerts()
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("monitoring", "envoy"))
    for name in (it for it in exported if it.startswith("limiterd_")):
        short = re.sub(r"^limiterd_(envoy_)?|(?<=seconds)_(bucket|count|sum)$", "", name)
        assert f"`{short}`" in manual, f"the manual does not have {name}"

    load(alone, in_fleet, f"http://{http}")
    wait_for_turns(stack, alone)
    make_trouble(alone, in_fleet, f"http://{http}", scratch, url)
    doomed.kill()
    expected = alerts - NOT_PROVOKED
    eventually(f"the alerts are {expected}", lambda: server.alerts() == expected)
    queries = check_dashboard(server)
print(f"{len(alerts)} alerts pass their tests, and real faults set off {len(expected)} of them")
print(f"the dashboard's {queries} queries have answers in a real Prometheus")
