"""The systemd unit and the Kubernetes manifests in deploy/.

systemd and a real API server say that they are valid. Neither runs them here, so this starts the
command that each one holds, and does to it what they would.
"""

import json
import os
import re
import shlex
import shutil
import tempfile
from base64 import b64decode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from processes import (
    ROOT,
    Daemon,
    address_of,
    eventually,
    fetch,
    free_address,
    free_port,
    running,
    shell,
    store,
)

LIMITERD = shutil.which("limiterd") or "limiterd"


def check_unit(scratch: Path) -> None:
    unit = (
        (ROOT / "deploy/limiterd.service").read_text().replace("/usr/local/bin/limiterd", LIMITERD)
    )
    unit = re.sub(r"^#(?=\w+=)", "", unit, flags=re.M)
    (scratch / "limiterd.service").write_text(unit)
    # It exits with 0 even after some warnings.
    complaints = shell(f"systemd-analyze verify {scratch}/limiterd.service")
    assert "limiterd" not in complaints, complaints

    settings, metrics = dict(re.findall(r"^(\w+)=(.*)$", unit, re.M)), free_address()
    start = settings["ExecStart"].replace("/etc/limiterd", "examples/recipes")
    env = os.environ | {"STATE_DIRECTORY": f"{scratch}/state", "LIMITERD_LISTEN": "127.0.0.1:0"}
    shell(f"limiterd token a --role use --policies daily >{scratch}/tokens.toml 2>{scratch}/token")
    env |= re.findall(r"^Environment=(\w+)=(.*)", unit.replace("/etc/limiterd", str(scratch)), re.M)
    ask = f"allow ann --policy daily --now 0 --token-file {scratch}/token"
    for left in (999, 998):
        with running(f"exec {start.replace('127.0.0.1:9464', metrics)}", env) as process:
            service = Daemon(address_of(process), metrics, process)
            assert f"{left} of 1000" in service.command(ask)
            shell(settings["ExecReload"], os.environ | {"MAINPID": str(process.pid)})
            eventually("it reloads", partial(service.total, "reloads_total"))
            process.terminate()
            assert process.wait(timeout=30) == 0
    print("systemd accepts the unit, and its commands start, reload and keep usage")


@contextmanager
def api_server(scratch: Path) -> Iterator[str]:
    """Gives the kubectl command for it."""
    etcd, peers, port = (
        f"http://{free_address()}",
        f"http://{free_address()}",
        free_port(),
    )
    shell(f"openssl genrsa -out {scratch}/accounts.key")
    (scratch / "tokens.csv").write_text("test,admin,admin,system:masters\n")
    etcd_flags = (
        f"--data-dir {scratch}/etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} "
        f"--listen-peer-urls {peers} --initial-advertise-peer-urls {peers} "
        f"--initial-cluster default={peers}"
    )
    api_flags = (
        f"--etcd-servers {etcd} --cert-dir {scratch} --token-auth-file {scratch}/tokens.csv "
        f"--bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port} "
        "--endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 "
        f"--service-account-issuer test --service-account-key-file {scratch}/accounts.key "
        f"--service-account-signing-key-file {scratch}/accounts.key"
    )
    kubectl = (
        f"kubectl --kubeconfig /dev/null --cache-dir {scratch}/cache --token test "
        f"--server https://127.0.0.1:{port} --certificate-authority {scratch}/apiserver.crt"
    )
    with (
        running(f"exec etcd {etcd_flags} 2>{scratch}/etcd.log"),
        running(f"exec kube-apiserver {api_flags} 2>{scratch}/api.log"),
    ):
        ready = f"{kubectl} get --raw /readyz 2>&1 || true"
        eventually("the API server is ready", lambda: shell(ready) == "ok", seconds=120)
        yield kubectl


def apply(kubectl: str, root: Path) -> dict[str, Any]:
    """Runs the manual's commands in `root`. Gives what the server stored, by kind and name."""
    shell(f"{kubectl} create namespace test")
    shell(f"{kubectl} label namespace test pod-security.kubernetes.io/warn=restricted")
    kubectl += " --namespace test --warnings-as-errors"
    shutil.copytree(ROOT / "deploy", root / "deploy")
    manual = (ROOT / "docs/deploying.md").read_text()
    for program, rest in re.findall(r"^(limiterd|kubectl) (.*)", manual, re.M):
        line = f"{kubectl} {rest} --validate=strict" if program == "kubectl" else f"limiterd {rest}"
        shell(f"cd {root} && {line}")
    stored = json.loads(shell(f"{kubectl} get deployments,services,configmaps,secrets,pvc -o json"))
    return {f"{it['kind']}/{it['metadata']['name']}": it for it in stored["items"]}


def check_services(objects: dict[str, Any]) -> None:
    """The server accepts a service that selects no pod, or names a port that its pods lack."""
    pods = [it["spec"]["template"] for it in objects.values() if it["kind"] == "Deployment"]
    for service in (it["spec"] for it in objects.values() if it["kind"] == "Service"):
        (pod,) = (it for it in pods if it["metadata"]["labels"] == service["selector"])
        ports = {it["name"] for it in pod["spec"]["containers"][0]["ports"]}
        assert {it["targetPort"] for it in service["ports"]} <= ports, service
    assert objects["Service/limiterd"]["spec"]["clusterIP"] == "None"


def mount(pod: Any, objects: dict[str, Any], root: Path) -> None:
    """Writes the files that its container would see, under `root`."""
    volumes = {it["name"]: it for it in pod["volumes"]}
    for place in pod["containers"][0]["volumeMounts"]:
        volume, folder = volumes[place["name"]], root / place["mountPath"].lstrip("/")
        folder.mkdir(parents=True)
        if "secret" in volume:
            for name, data in objects[f"Secret/{volume['secret']['secretName']}"]["data"].items():
                (folder / name).write_bytes(b64decode(data))
        elif "persistentVolumeClaim" in volume:
            claim = volume["persistentVolumeClaim"]["claimName"]
            assert f"PersistentVolumeClaim/{claim}" in objects
        else:
            for name, text in objects[f"ConfigMap/{volume['configMap']['name']}"]["data"].items():
                (folder / name).write_text(text)


@contextmanager
def started(container: Any, root: Path, env: dict[str, str]) -> Iterator[Daemon]:
    """Runs its command on loopback, until its probes pass and it has joined the fleet."""
    command = shlex.join(container["args"]).replace("=/etc/", f"={root}/etc/")
    ports = {it["name"]: free_address() for it in container["ports"]}
    for port in container["ports"]:
        command = command.replace(f"=:{port['containerPort']}", f"={ports[port['name']]}")
    assert "=:" not in command and "0.0.0.0" not in command, command
    with running(f"exec limiterd {command}", os.environ | env) as process:
        daemon = Daemon(address_of(process), ports["metrics"], process)
        for kind in ("startup", "liveness", "readiness"):
            probe = container[f"{kind}Probe"]["httpGet"]
            fetch(f"http://{ports[probe['port']]}{probe['path']}")
        yield daemon
        process.terminate()
        assert process.wait(timeout=30) == 0


def run_pods(objects: dict[str, Any], root: Path) -> None:
    pod, store_pod = (
        objects[f"Deployment/{name}"]["spec"]["template"]["spec"]
        for name in ("limiterd", "limiterd-store")
    )
    (limiterd,), (valkey,) = pod["containers"], store_pod["containers"]
    mount(pod, objects, root)
    mount(store_pod, objects, root)
    (variable,) = limiterd["env"]
    secret = variable["valueFrom"]["secretKeyRef"]
    port = objects["Service/limiterd-store"]["spec"]["ports"][0]["port"]
    stored_url = b64decode(objects[f"Secret/{secret['name']}"]["data"][secret["key"]])
    assert stored_url.decode() == f"redis://limiterd-store:{port}"

    command = shlex.join(valkey["command"] + valkey["args"]).replace(" /data", f" {root}/data")
    # The second time, all has been stopped, and only the store's disk has the usage.
    for lefts in ((99, 98, 97), (96,)):
        with ExitStack() as stack:
            url = stack.enter_context(store(command))
            for left in lefts:
                daemon = stack.enter_context(started(limiterd, root, {variable["name"]: url}))
                ask = f"allow ann --now 0 --token-file {root}/services.secret"
                assert f"{left} of 100" in daemon.command(ask)
                assert "default" in daemon.command(
                    f"list-policies --token-file {root}/etc/limiterd-admin/token"
                )


with tempfile.TemporaryDirectory() as folder:
    check_unit(Path(folder))
    with api_server(Path(folder)) as kubectl_command:
        stored = apply(kubectl_command, Path(folder))
    check_services(stored)
    run_pods(stored, Path(folder))
    print("Kubernetes accepts the manifests, and their commands make one limiter of three daemons")
