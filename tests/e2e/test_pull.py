"""`caravan pull FILE`, with hosts of their own."""

import os
import subprocess
from pathlib import Path

import hosts
import pytest
from conftest import CARAVAN, TIMEOUT, serve, serve_file, write_cluster_file
from hub import MODEL, Hub

PROMPT = ["prompt", "hello", "-n", "8", "--temp", "0"]


@pytest.fixture(scope="module")
def answer(tmp_path_factory, tiny_model):
    with serve(tmp_path_factory.mktemp("alone"), tiny_model, "-c", "256", workers=1) as cluster:
        return cluster.output(*PROMPT)


@pytest.fixture
def net(tmp_path, answer):
    with hosts.network(tmp_path / "net", 2) as network:
        network.env["HF_HOME"] = str(tmp_path / "here")
        yield network


def cluster_of(net, model):
    """This machine with a cache of its own, a host with the default, and one with another."""
    nodes = [
        {"name": "near", "layers": "0-0", "hf_home": "near"},
        {"name": "a", "layers": "1-2", "host": net.hosts[0].name},
        {"name": "b", "layers": "3-3", "host": net.hosts[1].name, "hf_home": "~/disk"},
    ]
    return {"model": model, "context": 256, "nodes": [node | {"workers": 1, "threads": 1} for node in nodes]}


def pull(folder, config, env, *flags):
    command = [CARAVAN, "pull", *flags, write_cluster_file(folder, config)]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=TIMEOUT)


def stored_bytes(folder):
    return sum(file.stat().st_blocks * 512 for file in folder.rglob("bytes-*"))


def test_each_node_downloads_its_share_and_then_starts_without_the_hub(tmp_path, net, tiny_model, answer):
    config, size = cluster_of(net, MODEL), Path(tiny_model).stat().st_size
    with Hub(Path(tiny_model).parent, hosts.HERE, token="s3cret") as hub:
        env = net.env | {"HF_ENDPOINT": hub.endpoint, "HF_TOKEN": "s3cret"}
        result = pull(tmp_path, config, env)
        assert result.returncode == 0, result.stderr
        sent = hub.sent()
        assert pull(tmp_path, config, env).stdout.count("after fetching 0 B") == 3
        assert hub.sent() == sent
    assert all(0 < sent[host.address] < 0.7 * size for host in net.hosts)
    assert sum(sent.values()) < size + 4 * 120_000
    assert stored_bytes(net.hosts[1].home / "disk") > 0
    with serve_file(tmp_path, config, env=env) as cluster:
        assert cluster.output(*PROMPT) == answer


def test_nodes_that_cannot_reach_the_hub_are_sent_their_shares(tmp_path, net, tiny_model, answer):
    config = cluster_of(net, MODEL)
    with Hub(Path(tiny_model).parent) as hub:  # on this machine's loopback
        env = net.env | {"HF_ENDPOINT": hub.endpoint}
        result = pull(tmp_path, config, env, "--send")
        assert result.returncode == 0, result.stderr
    with serve_file(tmp_path, config, env=env) as cluster:
        assert cluster.output(*PROMPT) == answer


def test_a_local_checkpoint_is_sent_and_a_later_plan_says_what_to_do(tmp_path, net, tiny_model, answer):
    config = cluster_of(net, tiny_model)
    for host in net.hosts:
        host.hide(Path(tiny_model).parent)
    result = pull(tmp_path, config, net.env)
    assert result.returncode == 0, result.stderr
    assert "near: reads this machine's copy" in result.stdout
    assert all(0 < stored_bytes(host.home) < 0.7 * Path(tiny_model).stat().st_size for host in net.hosts)

    config["nodes"][1]["layers"], config["nodes"][2]["layers"] = "1-1", "2-3"
    command = [CARAVAN, "up", "--port", "0", write_cluster_file(tmp_path, config)]
    env = os.environ | net.env | {"XDG_STATE_HOME": str(tmp_path)}
    refused = subprocess.run(command, env=env, capture_output=True, text=True, timeout=TIMEOUT)
    assert refused.returncode == 1
    assert "staged the shares of another plan" in refused.stderr

    assert "after fetching 0 B\nb: " in pull(tmp_path, config, net.env).stdout
    with serve_file(tmp_path, config, env=net.env) as cluster:
        assert cluster.output(*PROMPT) == answer
