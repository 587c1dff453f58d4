"""Each language's gRPC library against the real daemon, by every kind of address; and Connect's.

The daemon must count each call once, so that one that is lost or repeated shows.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from itertools import product

from processes import ROOT, free_address, serving

ISTIO = "outbound|8081||ratelimit.default.svc.cluster.local"
JARS = (ROOT / "target/clients/java/classpath").read_text()
CLIENTS = {
    "Python": ["python", "tests/interop/clients/client.py"],
    "Node": ["node", "tests/interop/clients/node/client.js"],
    "Go": ["target/clients/go"],
    "Java": ["java", "-XX:TieredStopAtLevel=1", "-cp", f"target/clients/java:{JARS}", "Client"],
}


def output(command: Sequence[str]) -> str:
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def targets(language: str, address: str, is_tls: bool) -> list[tuple[str, str]]:
    """The ways that a library can name `address`, each with the authority to send, if any."""
    if address.startswith("unix:"):
        path = address.removeprefix("unix:")
        names = [f"unix://{path}"] if language == "Java" else [address, f"unix://{path}"]
    else:
        names = [address] + [f"ipv4:{address},{address}"] * (language in ("Python", "Node"))
    # Over TLS, these two refuse to send an authority that the certificate does not hold.
    if is_tls and language in ("Python", "Java"):
        return [(name, "localhost") for name in names]
    return [(name, "") for name in names] + [(names[0], ISTIO)]


def allowed(folder: str) -> int:
    page = output(["curl", "-sSf", "--unix-socket", f"{folder}/metrics", "http://daemon/metrics"])
    counts = re.findall(r'^limiterd_decisions_total\{.*allowed="true".*\} (\d+)$', page, re.M)
    return sum(map(int, counts))


def check(folder: str, flags: str, calls: int = 3, ca_file: str = "") -> None:
    serve = (
        f"limiterd serve --set capacity=1e6,refillPerSec=1 --metrics-listen unix:{folder}/metrics"
    )
    tls = f"--tls-cert {ca_file} --tls-key {ca_file}.key" if ca_file else ""
    with serving(f"{serve} {flags} {tls}", os.environ) as address:
        for language, client in CLIENTS.items():
            for target, authority in targets(language, address, bool(ca_file)):
                before = allowed(folder)
                output([*client, str(calls), target, authority, ca_file])
                assert allowed(folder) - before == calls, (language, target, authority)
    print(f"{', '.join(CLIENTS)} call a daemon with {flags}{tls and ' and TLS'}")


def check_connect(folder: str) -> None:
    http, schema = free_address(), f"{folder}/schema.binpb"
    output(["buf", "build", "-o", schema])
    rule = "--set capacity=4,refillPerSec=1/day"
    with serving(f"limiterd serve --listen 127.0.0.1:0 --http-listen {http} {rule}", os.environ):
        output(["node", "tests/interop/clients/node/connect.js", f"http://{http}", schema])
    print("Connect's client calls the HTTP port")


with tempfile.TemporaryDirectory() as scratch:
    check_connect(scratch)
    cert = f"{scratch}/cert"
    key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout {cert}.key"
    names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost"
    output(f"openssl req -x509 -days 1 -out {cert} {key} {names}".split())
    for listen, ca in product(("127.0.0.1:0", f"unix:{scratch}/grpc.sock"), ("", cert)):
        check(scratch, f"--listen {listen}", ca_file=ca)
    check(scratch, "--listen 127.0.0.1:0 --max-connection-age 50ms", calls=500)
