"""Clusters that span machines, started through a real ssh."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import hosts
import pytest
from conftest import BUILD, CARAVAN, TIMEOUT, Cluster, serve_file, serving, wait_until, write_cluster_file
from hub import MODEL, Hub


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    with hosts.network(tmp_path_factory.mktemp("hosts"), 3) as network:
        yield network


@pytest.fixture(autouse=True)
def nothing_is_left(net):
    yield
    wait_until(lambda: not any(host.caravans() for host in net.hosts))


def write_model(folder, layers, parts):
    folder.mkdir(exist_ok=True)
    command = [BUILD / "write_tiny_model", folder, str(layers), str(parts)]
    return Path(subprocess.check_output(command, text=True).strip())


def config_of(model, *nodes, **keys):
    nodes = [{"host": node.name} if isinstance(node, hosts.Host) else node for node in nodes]
    return {"model": model, "context": 256, "nodes": [{"threads": 1, "workers": 1} | node for node in nodes]} | keys


def answer(cluster):
    with cluster.client() as client:
        return client.completions.create(model="any", prompt="hello", max_tokens=8, seed=1).choices[0].text


def pids(cluster):
    return [worker["pid"] for worker in cluster.status()["workers"]]


def await_replacement(cluster, pid):
    def replaced():
        status = cluster.status()
        return status["state"] == "ready" and pid not in [worker["pid"] for worker in status["workers"]]

    wait_until(replaced)


def run(net, folder, command, config, *arguments):
    env = os.environ | net.env | {"XDG_STATE_HOME": str(folder)}
    words = [CARAVAN, command, write_cluster_file(folder, config), "--port", "0", *arguments]
    return subprocess.run(words, env=env, capture_output=True, text=True, timeout=TIMEOUT)


def refusal(net, folder, config):
    result = run(net, folder, "up", config)
    assert (result.returncode, result.stdout, result.stderr[:9]) == (1, "", "caravan: "), result.stderr
    return result.stderr


@contextlib.contextmanager
def rewritten(path, text):
    before = path.read_text()
    path.write_text(text)
    try:
        yield
    finally:
        path.write_text(before)


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_three_hosts_come_up_over_tls_and_each_fetches_only_its_share(net, tmp_path):
    model = write_model(tmp_path / "repository", layers=24, parts=2)
    with serve_file(tmp_path, config_of(model, {"name": "alone"})) as alone:
        expected = answer(alone)
    token = "hf_not_for_command_lines"
    with Hub(model.parent, hosts.HERE, token) as hub:
        env = net.env | {"HF_ENDPOINT": hub.endpoint, "HF_TOKEN": token, "HF_HOME": str(tmp_path / "cache")}
        with serve_file(tmp_path, config_of(MODEL, *net.hosts), "-v", env=env) as cluster:
            assert answer(cluster) == expected
            workers = cluster.status()["workers"]
            assert [host.caravans("worker") for host in net.hosts] == [[worker["pid"]] for worker in workers]
            with socket.create_connection((hosts.HERE, 7400)) as link, pytest.raises(ssl.SSLCertVerificationError):
                ssl.create_default_context().wrap_socket(link, server_hostname="caravan")

            (credentials,) = tmp_path.glob("caravan/credentials/*.cluster")
            secrets = [token, *re.findall(r"[\w+/]{60,}", credentials.read_text())]
            visible = cluster.log.read_text() + str([host.processes() for host in net.hosts])
            assert len(secrets) > 2
            assert not any(secret in visible for secret in secrets)

        sent = hub.sent()
        shares = {host.address: worker["weight_bytes"] for host, worker in zip(net.hosts, workers, strict=True)}
        print("fetched", sent, "for shares of", shares)
        headers = 300_000
        for address, share in ({hosts.HERE: 0} | shares).items():
            assert share <= sent[address] < share + headers < 0.5 * sum(shares.values())

        hub.stop()
        with serve_file(tmp_path, config_of(MODEL, *net.hosts), env=env) as offline:
            assert answer(offline) == expected


def test_a_group_spans_this_machine_and_another_at_the_stated_address_and_ports(net, tmp_path, tiny_model):
    far = net.hosts[0]
    hosts.run(*far.enter, "ip", "address", "add", "10.74.0.99/24", "dev", "eth0")
    nodes = [{"name": "near"}, {"host": far.name, "address": "10.74.0.99", "ports": "7501-7502"}]
    with serve_file(tmp_path, config_of(tiny_model, *nodes, workers_per_stage=2), env=net.env) as cluster:
        assert answer(cluster)
        listening = subprocess.check_output([*far.enter, "ss", "-Hltn", "not", "sport", "22"], text=True)
        assert sorted(re.findall(r"([\d.]+)]?:(\d+) ", listening)) == [("10.74.0.99", "7501"), ("10.74.0.99", "7502")]


def test_names_and_paths_reach_the_node_as_they_are(net, tmp_path, tiny_model):
    host = net.hosts[0]
    odd = "it's $(touch ran) `touch ran`; *é"
    script(host.home / odd, 'echo a word of its own; exec caravan "$@"')
    shutil.copy(tiny_model, host.home / f"{odd}.gguf")
    (host.home / ".bashrc").write_text("printf Welcome")
    node = {"name": odd.replace("*", ""), "host": host.name, "command": f"~/{odd}", "model": f"~/{odd}.gguf"}
    env = net.env | {"HOME": str(tmp_path)}
    with serve_file(tmp_path, config_of(tiny_model, node, cache_dir="~/prompts"), env=env) as cluster:
        assert answer(cluster)
    assert [(host.home / name).exists() for name in ["ran", "prompts"]] == [False, True]


def test_a_node_gives_the_headers_of_shards_that_only_it_has(net, tmp_path):
    whole = write_model(tmp_path / "whole", layers=4, parts=2)
    (tmp_path / "part").mkdir()
    part = shutil.copy(whole, tmp_path / "part")
    with serve_file(tmp_path, config_of(part, {"host": net.hosts[0].name, "model": whole}), env=net.env) as cluster:
        assert answer(cluster)


def test_plan_asks_only_the_nodes_whose_memory_is_not_given(net, tmp_path, tiny_model):
    sockets = "HWLOC_SYNTHETIC='pack:2 numa:1(memory=1073741824) core:1 pu:1' exec taskset -c 0,1 caravan \"$@\""
    asked = {"host": net.hosts[0].name, "command": script(tmp_path / "numa", sockets)}
    stated = {"host": net.hosts[1].name, "command": "absent", "memory": "1GB"}
    result = run(net, tmp_path, "plan", {"model": tiny_model, "nodes": [asked, stated]}, "--json")
    assert result.returncode == 0, result.stderr
    workers = [(worker["name"], worker["stage"]) for worker in json.loads(result.stdout)["workers"]]
    assert workers == [("host0-0", 0), ("host0-1", 0), ("host1-0", 1)]


def test_nodes_on_one_machine_take_its_gpus_in_turn_as_they_were_when_most_free(net, tmp_path, tiny_model):
    def node(name, free_bytes):
        gpus = json.dumps([{"index": i, "free_bytes": free_bytes, "read_rate": 1e12, "proven": True} for i in (0, 1)])
        body = f"""caravan "$@" | sed 's/"gpus":.*,"home"/"gpus":{gpus},"home"/'"""
        return {"name": name, "host": "host0", "device": "cuda", "command": script(tmp_path / name, body)}

    result = run(net, tmp_path, "plan", config_of(tiny_model, node("late", 0), node("early", 24 * 10**9)))
    assert re.search(r"Worker +GPU.*\nlate-0 +0 .*\nearly-0 +1 ", result.stdout), result.stdout + result.stderr


def test_every_node_that_cannot_be_used_is_named_with_its_remedy(net, tmp_path, tiny_model):
    unknown, closed, good = net.hosts
    newer = script(tmp_path / "newer", 'caravan "$@" | sed \'s/"version":"[^,]*/"version":"99.0/\'')
    older = script(tmp_path / "older", "exec caravan --unheard-of")
    nodes = [unknown, closed, {"name": "nobody", "host": "10.74.0.1"}]
    nodes += [{"name": path.name, "host": good.name, "command": path} for path in [tmp_path / "absent", newer, older]]
    known = "".join(f"{host.address} {host.key}\n" for host in [closed, good])
    with rewritten(net.known_hosts, known), rewritten(closed.authorized_keys, ""):
        lines = refusal(net, tmp_path, config_of(tiny_model, *nodes)).splitlines()
    expected = [
        "'host0': the host key of host0 is not known; run `ssh host0`",
        "'host1': host1 refused the login .* `ssh-copy-id host1`",
        "'nobody': cannot reach 10.74.0.1 .*Connection refused",
        "'absent': cannot run .* set the node's `command`",
        "'newer': it has caravan \"99.0.* install the same build",
        "'older': .* another version .* install the same build",
    ]
    for pattern, line in zip(expected, lines, strict=True):
        assert re.search(pattern, line)
    with rewritten(net.known_hosts, f"{good.address} {closed.key}\n"):
        assert "the host key of host2 has changed" in refusal(net, tmp_path, config_of(tiny_model, good))


def test_settings_that_a_node_cannot_meet_are_refused(net, tmp_path, tiny_model):
    def refused(node, **keys):
        return refusal(net, tmp_path, config_of(tiny_model, {"host": "host0"} | node, **keys))

    assert "which node 'host0' cannot reach" in refused({}, cluster_listen="127.0.0.1:7400")
    assert "on host0: node 'host0': `cpus` names CPU 1000" in refused({"cpus": "1000"})
    other = write_model(tmp_path / "other", layers=5, parts=1)
    assert re.search(rf"host0-0.*{other}.*(copy|pull)", refused({"model": other}))


def test_workers_that_die_or_stop_are_replaced_and_a_node_can_be_rescaled(net, tmp_path, tiny_model):
    first, second, _ = net.hosts
    with serve_file(tmp_path, config_of(tiny_model, first, second), env=net.env) as cluster:
        expected = answer(cluster)
        steady = pids(cluster)[0]
        for command, fault in [("worker", signal.SIGKILL), ("worker", signal.SIGSTOP), ("keeper", signal.SIGKILL)]:
            lost = pids(cluster)[1]
            os.kill(second.caravans(command)[0], fault)
            await_replacement(cluster, lost)
            assert answer(cluster) == expected
            assert pids(cluster) == [steady, *second.caravans("worker")]

        cluster.output("scale", f"{first.name}=2")
        assert len(first.caravans("worker")) == 2
        cluster.output("drain", second.name)
        wait_until(lambda: not second.caravans("worker"))
        assert answer(cluster) == expected


def test_a_node_that_is_cut_off_ends_its_workers_and_is_taken_back(net, tmp_path, tiny_model):
    cut, frozen, _ = net.hosts
    with serve_file(tmp_path, config_of(tiny_model, cut, frozen), env=net.env) as cluster:
        expected = answer(cluster)
        before = frozen.caravans()
        cut.cut()
        try:
            for pid in cut.caravans("worker") + before:
                os.kill(pid, signal.SIGSTOP)  # so that none can leave of its own accord
            wait_until(lambda: not cut.caravans())
        finally:
            cut.mend()
        wait_until(lambda: not set(before) & set(frozen.caravans()))
        wait_until(lambda: pids(cluster) == cut.caravans("worker") + frozen.caravans("worker"))
        assert answer(cluster) == expected


@pytest.mark.parametrize("ending", ["down", signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlasts_up(net, tmp_path, tiny_model, ending):
    host = net.hosts[0]
    cluster = Cluster(tmp_path, [write_cluster_file(tmp_path, config_of(tiny_model, host))], net.env)
    try:
        cluster.wait_until_ready()
        os.kill(host.caravans("worker")[0], signal.SIGSTOP)
        if ending == "down":
            cluster.output("down")
        else:
            cluster.process.send_signal(ending)
        assert cluster.process.wait(TIMEOUT) == (-ending if ending == signal.SIGKILL else 0)
        wait_until(lambda: not host.caravans())
    finally:
        cluster.process.kill()


def test_run_answers_from_other_machines(net, tmp_path, tiny_model):
    flags = ["-p", "hi", "-n", "8", "--seed", "1"]
    here = run(net, tmp_path, "run", config_of(tiny_model, {}), *flags)
    there = run(net, tmp_path, "run", config_of(tiny_model, *net.hosts[:2]), *flags)
    assert (there.returncode, there.stdout) == (0, here.stdout), there.stderr


def test_a_pool_is_planned_from_what_its_members_report(net, tmp_path, tiny_model):
    folder = tmp_path / "credentials"
    subprocess.run([CARAVAN, "credentials", folder], check=True, capture_output=True)
    file = write_cluster_file(tmp_path, {"model": tiny_model, "nodes": [{"name": "host*", "threads": 1}]})
    workers = []

    def join(host):
        flags = ["--join", f"{hosts.HERE}:7400", "--node", host.name, "--credentials", folder]
        workers.append(subprocess.Popen([*host.enter, CARAVAN, "worker", *flags]))

    try:
        join(net.hosts[0])
        with serving(Cluster(tmp_path, [file, "--credentials", folder], command="coordinator")) as cluster:
            expected = answer(cluster)
            join(net.hosts[1])
            wait_until(lambda: pids(cluster) == [worker.pid for worker in workers])
            assert answer(cluster) == expected
        assert [worker.poll() for worker in workers] == [None, None]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def test_a_node_behind_a_jump_host_leaves_no_proxy_behind(net, tmp_path, tiny_model):
    def proxies():
        return subprocess.run(["pgrep", "-f", f"{net.ssh_config} .*-W"], capture_output=True).stdout.split()

    jump, far, _ = net.hosts
    behind = f"Host behind\n  HostName {far.address}\n  ProxyJump {jump.name}\n"
    with rewritten(net.ssh_config, net.ssh_config.read_text() + behind), contextlib.ExitStack() as stack:
        with serve_file(tmp_path, config_of(tiny_model, {"host": "behind"}), env=net.env) as cluster:
            assert answer(cluster)
            assert proxies()
            jump.cut()
            stack.callback(jump.mend)
        wait_until(lambda: not proxies())
