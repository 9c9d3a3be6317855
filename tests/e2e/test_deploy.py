"""Runs the command lines of configs/deploy as plain processes, with their paths in a folder, on loopback."""

import contextlib
import json
import os
import re
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
import yaml
from conftest import BUILD, CARAVAN, SKIPPED, TIMEOUT, wait_until

if not shutil.which("systemd-analyze"):
    pytest.exit("skipped: systemd-analyze is missing; scripts/test installs it", returncode=SKIPPED)

DEPLOY = Path(__file__).parents[2] / "configs/deploy"
OBJECTS = {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())}
COORDINATOR = OBJECTS["Deployment", "caravan-coordinator"]["spec"]
WORKERS = OBJECTS["StatefulSet", "caravan-worker"]["spec"]
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


class Site:
    """The machines of one deployment: each is a folder that stands for its root."""

    def __init__(self, folder, model):
        self.folder, self.model, self.processes = folder, model, []
        with socket.create_server(("127.0.0.1", 0)) as api, socket.create_server(("127.0.0.1", 0)) as cluster:
            self.ports = {"8080": api.getsockname()[1], "7400": cluster.getsockname()[1]}
        self.secrets = folder / "secrets"
        subprocess.run([CARAVAN, "credentials", self.secrets], check=True)
        self.key = secrets.token_hex()
        (self.secrets / "api.key").write_text(self.key + "\n")

    def localize(self, text, machine):
        text = re.sub(r"/(?=(etc|run|run/secrets|var/cache)/(caravan|credentials))", f"{self.folder / machine}/", text)
        text = re.sub(r"[\w.-]+:(8080|7400)\b", lambda address: f"127.0.0.1:{self.ports[address[1]]}", text)
        return re.sub(r"hf://\S+", self.model, text)

    def write(self, machine, path, text):
        file = Path(self.localize(path, machine))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def start(self, machine, command, variables):
        env = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        env |= {"PATH": f"{self.folder}:{BUILD}:{os.environ['PATH']}", "HOME": os.devnull}  # a service cannot write it
        env |= {name: self.localize(value, machine) for name, value in variables.items()}
        command = [self.localize(word, machine) for word in command]
        self.processes.append(subprocess.Popen(command, env=env, start_new_session=True))
        return self.processes[-1]

    def call(self, path, body=None):
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        url = f"http://127.0.0.1:{self.ports['8080']}{path}"
        request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=TIMEOUT) as response:
            return json.load(response)

    def answer(self):
        body = {"prompt": "Hello", "temperature": 0, "max_tokens": 8, "ignore_eos": True, "return_token_ids": True}
        tokens = self.call("/v1/completions", body)["choices"][0]["token_ids"]
        assert len(tokens) == 8
        return tokens

    def wait_for_nodes(self, *nodes):
        def serving():
            assert not any(process.poll() for process in self.processes)
            try:
                status = self.call("/status")
            except OSError:
                return False
            return status["state"] == "ready" and [worker["node"] for worker in status["workers"]] == list(nodes)

        wait_until(serving)


@pytest.fixture
def site(tmp_path, tiny_model):
    site = Site(tmp_path, tiny_model)
    yield site
    for process in site.processes:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def stop(process):
    process.terminate()
    assert process.wait(TIMEOUT) == 0


def start_unit(site, machine, unit):
    """Does for the settings that the units have what systemd.exec(5) says."""
    text = (DEPLOY / unit).read_text()
    for specifier, value in {"%d": "/run/credentials", "%C": "/var/cache", "%l": machine, "%i": "0"}.items():
        text = text.replace(specifier, value)

    def settings(name):
        return re.findall(rf"^{name}=(.*)", text, re.MULTILINE)

    for name, source in (credential.split(":") for credential in settings("LoadCredential")):
        site.write(machine, f"/run/credentials/{name}", (site.secrets / Path(source).name).read_text())
    variables = dict(word.split("=") for word in shlex.split(*settings("Environment")) + ["JOIN=head:7400"])
    command = re.sub(r"\$\{(\w+)\}", lambda variable: variables[variable[1]], *settings("ExecStart"))
    return site.start(machine, shlex.split(command), variables)


def test_systemd_finds_no_fault_in_the_units(tmp_path):
    for unit in DEPLOY.glob("*.service"):
        copy = tmp_path / unit.name
        copy.write_text(unit.read_text().replace("ExecStart=caravan", f'ExecStart="{CARAVAN}"'))
        result = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
        assert result.returncode == 0 and "caravan" not in result.stderr, result.stderr


def test_the_units_make_a_cluster_that_outlives_its_coordinator(site):
    site.write("head", "/etc/caravan/cluster.yaml", site.localize((DEPLOY / "cluster.yaml").read_text(), "head"))
    workers = [start_unit(site, machine, "caravan-worker@.service") for machine in ["left", "right"]]
    answers = []
    for _ in range(2):
        coordinator = start_unit(site, "head", "caravan-coordinator.service")
        site.wait_for_nodes("left", "right")
        answers.append(site.answer())
        stop(coordinator)
    assert answers[0] == answers[1]
    for worker in workers:
        stop(worker)


def test_the_slurm_script_makes_a_cluster_of_its_tasks(site):
    srun = site.folder / "srun"
    srun.write_text(
        "#!/bin/bash\nwhile [[ $1 == --* ]]; do shift; done\nfor node in n1 n2; do\n"
        '  SLURMD_NODENAME=$node SLURM_LOCALID=0 "$@" &\ndone\nwait\n'
    )
    srun.chmod(0o755)
    cluster = site.folder / "cluster.yaml"
    cluster.write_text(site.localize((DEPLOY / "cluster.yaml").read_text(), "n1"))
    command = ["bash", str(DEPLOY / "caravan.sbatch"), str(cluster), "--api-key-file", str(site.secrets / "api.key")]
    job = site.start("n1", command, {"HOME": str(site.folder), "JOIN": "n1:7400"})
    site.wait_for_nodes("n1", "n2")
    site.answer()
    stop(job)


class Pod:
    """Does for a pod's one container what a kubelet would."""

    def __init__(self, site, name, controller):
        self.site, self.name = site, name
        spec = controller["template"]["spec"]
        (self.container,) = spec["containers"]
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        volumes |= {claim["metadata"]["name"]: {} for claim in controller.get("volumeClaimTemplates", [])}
        for mount in self.container["volumeMounts"]:
            Path(site.localize(mount["mountPath"], name)).mkdir(parents=True, exist_ok=True)
            for file, text in self.files_of(volumes[mount["name"]]).items():
                site.write(name, f"{mount['mountPath']}/{file}", text)
        variables = dict(re.findall(r"^ENV (\w+)=(.*)", DOCKERFILE, re.MULTILINE))
        for variable in self.container["env"]:
            if variable["valueFrom"] == {"fieldRef": {"fieldPath": "metadata.name"}}:
                variables[variable["name"]] = name
        command = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])
        command += [re.sub(r"\$\((\w+)\)", lambda use: variables[use[1]], word) for word in self.container["args"]]
        self.process = site.start(name, command, variables)

    def files_of(self, volume):
        if "configMap" in volume:
            data = OBJECTS["ConfigMap", volume["configMap"]["name"]]["data"]
            return {file: self.site.localize(text, self.name) for file, text in data.items()}
        if "secret" not in volume:
            return {}
        items = volume["secret"].get("items") or [{"key": f.name, "path": f.name} for f in self.site.secrets.iterdir()]
        return {item["path"]: (self.site.secrets / item["key"]).read_text() for item in items}

    def passes(self, kind):
        probe = self.container[f"{kind}Probe"]
        if "exec" in probe:
            return subprocess.call([self.site.localize(word, self.name) for word in probe["exec"]["command"]]) == 0
        ports = {port["name"]: self.site.ports[str(port["containerPort"])] for port in self.container["ports"]}
        try:
            if "tcpSocket" in probe:
                socket.create_connection(("127.0.0.1", ports[probe["tcpSocket"]["port"]])).close()
            else:
                url = f"http://127.0.0.1:{ports[probe['httpGet']['port']]}{probe['httpGet']['path']}"
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()
        except OSError:
            return False
        return True


def test_the_manifests_agree_with_the_image_and_with_each_other():
    version = subprocess.check_output([CARAVAN, "--version"], text=True).split()[1]
    for pod in [COORDINATOR["template"]["spec"], WORKERS["template"]["spec"]]:
        assert pod["containers"][0]["image"] == f"caravan:{version}"
        assert "USER {0}:{0}".format(pod["securityContext"]["fsGroup"]) in DOCKERFILE
        assert any(f"HF_HOME={mount['mountPath']}\n" in DOCKERFILE for mount in pod["containers"][0]["volumeMounts"])

    arguments = " ".join(WORKERS["template"]["spec"]["containers"][0]["args"])
    host, port = re.search(r"--join=(\S+):(\d+)", arguments).groups()
    service = OBJECTS["Service", host]["spec"]
    assert service["publishNotReadyAddresses"] and service["selector"] == COORDINATOR["selector"]["matchLabels"]
    (served,) = service["ports"]
    container = COORDINATOR["template"]["spec"]["containers"][0]
    assert served["port"] == int(port)
    assert {"name": served["targetPort"], "containerPort": int(port)} in container["ports"]


def test_scaling_the_replicas_rescales_the_cluster(site):
    def start_replica(ordinal):
        return Pod(site, f"caravan-worker-{ordinal}", WORKERS)

    replicas = [start_replica(ordinal) for ordinal in range(WORKERS["replicas"])]
    wait_until(lambda: replicas[0].passes("liveness"))
    assert not replicas[0].passes("readiness")
    coordinator = Pod(site, "caravan-coordinator-1", COORDINATOR)

    def answer_from_all_replicas():
        site.wait_for_nodes(*(replica.name for replica in replicas))
        wait_until(lambda: all(p.passes("liveness") and p.passes("readiness") for p in [coordinator, *replicas]))
        return site.answer()

    expected = answer_from_all_replicas()
    replicas.append(start_replica(len(replicas)))
    assert answer_from_all_replicas() == expected

    leaving = [replicas.pop(), replicas.pop()]
    for replica in leaving:
        replica.process.terminate()
    while any(replica.process.poll() is None for replica in leaving):
        assert site.answer() == expected
    assert answer_from_all_replicas() == expected
    assert not leaving[0].passes("liveness")
    stop(coordinator.process)
