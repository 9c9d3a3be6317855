"""Strangers are refused on every port of a running cluster, which has a network namespace to itself."""

import contextlib
import ctypes
import hashlib
import hmac
import http.client
import json
import re
import shutil
import socket
import ssl
import struct
import subprocess
import time
from pathlib import Path

import pytest
from conftest import CARAVAN, SKIPPED, TIMEOUT, Cluster, serve, serving, write_cluster_file

CLONE_NEWNET = 0x40000000
CLUSTER_PORT = 7400
KEY = "an-inference-key"
REMOTE = "10.77.0.1"


@contextlib.contextmanager
def own_network():
    """Moves this thread, and the processes that it starts, to a network with nothing but this machine in it."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as usual:
        if not shutil.which("ip") or libc.unshare(CLONE_NEWNET) != 0:
            pytest.exit("skipped: it needs iproute2, and the right to make a network namespace", returncode=SKIPPED)
        try:
            script = f"link set lo up\naddress add {REMOTE}/32 dev lo\naddress add fd77::1/128 dev lo nodad\n"
            subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)
            yield
        finally:
            libc.setns(usual.fileno(), CLONE_NEWNET)


class Credentials:
    def __init__(self, folder):
        subprocess.run([CARAVAN, "credentials", folder], check=True, capture_output=True)
        self.folder = folder
        text = (folder / "cluster.secret").read_text()
        self.secret = text.split()[1]
        self.admin = (folder / "admin.secret").read_text().split()[1]
        self.key_line = text.splitlines()[-3]
        self.identity = folder.with_suffix(".pem")  # without the authority
        self.identity.write_text("-----BEGIN" + text.split("-----BEGIN", 2)[2])

    def ticket(self, door):
        now = f"{time.monotonic_ns():020}"
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return now + hmac.new(self.secret.encode(), f"ticket {boot} {now} {door}".encode(), hashlib.sha256).hexdigest()


def tls(credentials):
    """Trusts any server, so that it is for the server to refuse."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    if credentials:
        context.load_cert_chain(credentials.identity)
    return context


def grpc_call(ticket):
    headers = {":method": "POST", ":scheme": "http", ":path": "/caravan.wire.Cluster/Connect", ":authority": "caravan"}
    headers |= {"te": "trailers", "content-type": "application/grpc"} | ({"caravan-ticket": ticket} if ticket else {})
    block = b"".join(b"\0%c%b%c%b" % (len(k), k.encode(), len(v), v.encode()) for k, v in headers.items())
    settings = b"\0\0\0\4\0\0\0\0\0"
    return b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + len(block).to_bytes(3, "big") + b"\1\4\0\0\0\1" + block


def group_greeting(ticket):
    return struct.pack("<84sIQ", ticket.encode(), 1, 0)


def is_admitted(door, credentials, over_tls):
    """`door` is a host and port, or a local socket's name. Both protocols are tried, and any answer is an admission."""
    local = isinstance(door, str)
    ticket = credentials.ticket(door if local else door[1]) if credentials else ""
    for opening in [group_greeting(ticket), grpc_call(ticket)]:
        with contextlib.ExitStack() as stack:
            line = stack.enter_context(socket.socket(socket.AF_UNIX) if local else socket.create_connection(door))
            line.settimeout(TIMEOUT)
            if local:
                line.connect("\0" + door)
            with contextlib.suppress(ssl.SSLError, ConnectionError):
                if over_tls:
                    line = stack.enter_context(tls(credentials).wrap_socket(line))
                line.sendall(opening)
                heard = b""
                while b"not this cluster" not in heard and (more := line.recv(4096)):
                    if re.search(rb"[0-9a-f]{64}", heard := heard + more):
                        return True
    return False


def table(name):
    return [line.split() for line in Path("/proc/thread-self/net", name).read_text().splitlines()[1:]]


def test_by_default_everything_listens_on_loopback(tmp_path, tiny_model):
    with own_network(), serve(tmp_path, tiny_model, "--workers-per-stage", "2", "--device", "cpu"):
        hosts = [row[1].split(":")[0] for row in table("tcp") + table("tcp6") if row[3] == "0A"]
    assert hosts == ["0100007F"] * 6  # the API, the coordinator, and two for each worker


@pytest.fixture(scope="module", params=["127.0.0.1", REMOTE, "fd77::1"])
def guarded(request, tmp_path_factory, tiny_model):
    """A group of two external workers on `host`, behind an API with a key and TLS."""
    folder = tmp_path_factory.mktemp("guarded")
    own, other = Credentials(folder / "own"), Credentials(folder / "other")
    (folder / "for-workers").mkdir()
    (folder / "for-workers/cluster.secret").symlink_to(own.folder / "cluster.secret")
    (folder / "key").write_text(KEY)
    certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout api.key -out api.crt"
    names = ["-subj", "/CN=api", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(certify.split() + names, cwd=folder, check=True, capture_output=True)
    join = f"[{request.param}]:{CLUSTER_PORT}" if ":" in request.param else f"{request.param}:{CLUSTER_PORT}"
    config = {"model": tiny_model, "cluster_listen": join, "workers_per_stage": 2, "api_key_file": "key"}
    config |= {"tls_cert_file": "api.crt", "tls_key_file": "api.key"}
    config["nodes"] = [{"name": name, "launch": "external", "memory": "1GB", "threads": 1} for name in "ab"]
    with own_network(), contextlib.ExitStack() as stack:
        arguments = [write_cluster_file(folder, config), "--credentials", own.folder, "--verbose"]
        env = {"CARAVAN_API_KEY": KEY, "CARAVAN_CACERT": str(folder / "api.crt")}
        cluster = Cluster(folder, arguments, env, command="coordinator")
        cluster.host, cluster.join, cluster.folder, cluster.own, cluster.other = request.param, join, folder, own, other
        log = stack.enter_context((folder / "workers.log").open("w"))
        for name in "ab":
            command = [CARAVAN, "worker", "-v", "--join", join, "--node", name, "--credentials", folder / "for-workers"]
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=log)).kill)
        with serving(cluster):
            cluster.port = int(cluster.url.rsplit(":", 1)[1])
            yield cluster


def ask(cluster, method, path, body=None, token=None):
    context = ssl.create_default_context(cafile=cluster.folder / "api.crt")
    with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", cluster.port, context=context)) as connection:
        connection.request(method, path, body and json.dumps(body), {"x-api-key": token} if token else {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def complete(cluster):
    status, body = ask(cluster, "POST", "/v1/completions", {"prompt": [1, 2], "temperature": 0, "max_tokens": 4}, KEY)
    assert status == 200, body
    return json.loads(body)["choices"]


def test_every_link_admits_the_clusters_own_credentials_alone(guarded):
    before = complete(guarded)
    ports = {int(row[1].split(":")[1], 16) for row in table("tcp") + table("tcp6") if row[3] == "0A"} - {guarded.port}
    names = {row[-1][1:] for row in table("unix") if row[-1].startswith("@")}
    assert (len(ports), len(names)) == (5, 2)
    for door in [*((guarded.host, port) for port in ports), *names]:
        for over_tls in [False, True]:
            assert not is_admitted(door, None, over_tls), door
            assert not is_admitted(door, guarded.other, over_tls), door
            fitting = not over_tls if door in names else over_tls or guarded.host == "127.0.0.1"
            assert is_admitted(door, guarded.own, over_tls) == fitting, door
    assert complete(guarded) == before


def test_a_worker_without_these_credentials_is_told_so(guarded):
    for folder, problem in [(guarded.other.folder, "another cluster's"), (guarded.folder / "none", "no credentials")]:
        result = guarded.run("worker", "--join", guarded.join, "--node", "a", "--credentials", folder)
        assert result.returncode == 1 and problem in result.stderr


def test_admin_routes_need_the_admin_secret(guarded):
    for path in ["/scale", "/drain", "/shutdown"]:
        for token in [None, KEY, guarded.own.secret, guarded.other.admin]:
            assert ask(guarded, "POST", path, {"node": "a", "workers": 0}, token)[0] == 403
    for command in [["scale", "a=0"], ["drain", "a"], ["down"]]:
        for folder in [guarded.other.folder, guarded.folder / "for-workers"]:
            result = guarded.run(*command, "--credentials", folder)
            assert result.returncode == 1 and "credentials" in result.stderr
    # With it, found unaided or not, the cluster gets to refuse the change itself.
    for command in [["drain", "nowhere"], ["scale", "nowhere=1", "--credentials", guarded.own.folder]]:
        result = guarded.run(*command)
        assert result.returncode == 1 and "nowhere" in result.stderr


def test_the_api_has_tls_and_says_what_a_client_lacks(guarded):
    assert guarded.url.startswith("https://")
    assert json.loads(guarded.output("status", "--json"))["state"] == "ready"
    for command in [["status"], ["prompt", "a"], ["down"]]:
        assert "--cacert" in guarded.run(*command, CARAVAN_CACERT="").stderr
    assert "https://" in guarded.run("status", "--url", guarded.url.replace("https", "http")).stderr
    assert ask(guarded, "POST", "/v1/completions", {"prompt": "a" * 4_000_000})[0] == 401
    status, stream = ask(guarded, "POST", "/v1/completions", {"prompt": [1], "stream": True}, KEY)
    assert status == 200 and stream.endswith("[DONE]\n\n")


def test_secrets_appear_in_no_log_status_or_command_line(guarded):
    shown = guarded.log.read_text() + (guarded.folder / "workers.log").read_text()
    shown += "".join(ask(guarded, "GET", path, token=KEY)[1] for path in ["/status", "/metrics", "/health", "/"])
    for pid in [
        guarded.process.pid,
        *(worker["pid"] for worker in json.loads(guarded.output("status", "--json"))["workers"]),
    ]:
        shown += Path(f"/proc/{pid}/cmdline").read_text() + Path(f"/proc/{pid}/environ").read_text().replace(KEY, "")
    for secret in [KEY, guarded.own.secret, guarded.own.admin, guarded.own.key_line]:
        assert secret not in shown
