"""What a check costs a proxy."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from .rig import (
    BOTH_CORES,
    LOAD_CORE,
    ROOT,
    SCRATCH,
    SERVER_CORE,
    Server,
    find,
    free_port,
    limiterd,
    load,
    ratio,
    server,
    show,
    write,
)

BARE_AXUM = os.environ.get("BARE_AXUM", str(ROOT / "target/release/examples/bare_axum"))
TURNS = 15
# What the example's nginx sends, for an end user with an API key.
HEADERS = (
    "X-Forwarded-For: 192.0.2.1",
    "X-Forwarded-Method: GET",
    "X-Forwarded-Host: example.com",
    "X-Forwarded-Uri: /page",
    "X-Api-Key: 0123456789abcdef",
)
MICROS = {"us": 1, "ms": 1e3, "s": 1e6}


@contextmanager
def hook(cores: str) -> Iterator[str]:
    """The HTTP address of a daemon with the example's checks, under limits that allow all."""
    text = (ROOT / "examples/proxies/limits.toml").read_text()
    text = re.sub(r"tiers\..*", "", text).replace("sliding-window-log", "token-bucket")
    text = re.sub(r"config = .*", "config = { capacity = 1e9, refillPerSec = 10 }", text)
    address = f"127.0.0.1:{free_port()}"
    with limiterd(f"--config {write('site.toml', text)} --http-listen {address}", cores):
        yield address


def wrk(url: str, cores: str, headers: tuple[str, ...]) -> tuple[float, float]:
    """Calls a second, and their p99 in microseconds. Every answer must be 200."""
    flags = [word for header in headers for word in ("-H", header)]
    report = load(["wrk", "-t1", "-c32", "-d1s", "--latency", *flags, f"http://{url}"], cores)
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    p99 = float(find(r"99%\s+([\d.]+)", report)) * MICROS[find(r"99%\s+[\d.]+(\w+)", report)]
    return float(find(r"Requests/sec:\s+([\d.]+)", report)), p99


def in_turn(urls: Mapping[str, str], cores: str, headers: tuple[str, ...] = ()) -> list[float]:
    """Shows each one's rate and p99, and returns the rates."""
    rounds = [[wrk(url, cores, headers) for url in urls.values()] for _ in range(TURNS)]
    rates = []
    for name, results in zip(urls, zip(*rounds, strict=True), strict=True):
        rates.append(show(name, [rate for rate, _ in results], "/s"))
        show("  p99", [p99 for _, p99 in results], "µs")
    return rates


def checks() -> None:
    """/check/NAME with keep-alive, beside an axum handler that only returns 200"""
    with hook(SERVER_CORE) as ours, server(f"{BARE_AXUM} 127.0.0.1:PORT") as axum:
        urls = {
            "bare axum": f"{axum.address}/check/site",
            "one limit": f"{ours}/check/per-address",
            "the example's, with a hashed key too": f"{ours}/check/site",
        }
        bare, one, two = in_turn(urls, LOAD_CORE, HEADERS)
    ratio("one limit", one / bare, at_least=0.8)
    ratio("two limits", two / bare, at_least=0.8)


@contextmanager
def nginx(name: str, edits: Mapping[str, str]) -> Iterator[Server]:
    """The example's, serving a small file. With no way to fail open, each 200 is a real verdict."""
    text, port = (ROOT / "examples/proxies/nginx.conf").read_text(), free_port()
    edits = {
        ":8000": f":{port}",
        "error_page 502": "# ",
        "events {}": "daemon off; master_process off; events {}",
        **edits,
    }
    for old, new in edits.items():
        assert old in text, old
        text = text.replace(old, new)
    (SCRATCH / name / "www").mkdir(parents=True)
    write(f"{name}/www/page", "hello")
    write(f"{name}/nginx.conf", text)
    with server(f"nginx -e stderr -p {SCRATCH / name} -c nginx.conf", BOTH_CORES, port) as it:
        yield it


def through_nginx() -> None:
    """a page behind a check, behind a hook that only returns 200, and behind limit_req"""
    with ExitStack() as stack:
        axum = stack.enter_context(server(f"{BARE_AXUM} 127.0.0.1:PORT", BOTH_CORES))
        zone = "limit_req_zone $binary_remote_addr zone=all:1m rate=1000000r/s;"
        setups = {
            "bare-axum": {"127.0.0.1:8080": axum.address},
            "limiterd": {"127.0.0.1:8080": stack.enter_context(hook(BOTH_CORES))},
            "limit_req": {
                "auth_request /.limiterd;": "limit_req zone=all burst=1000000 nodelay;",
                "access_log off;": f"access_log off; {zone}",
            },
        }
        sites = {name: stack.enter_context(nginx(name, it)) for name, it in setups.items()}
        urls = {name: f"{it.address}/page" for name, it in sites.items()}
        bare, ours, _ = in_turn(urls, BOTH_CORES)
    ratio("ratio", ours / bare, at_least=0.8)


BENCHMARKS = (checks, through_nginx)
