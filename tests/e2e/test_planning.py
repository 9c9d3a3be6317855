"""What the planner decides, carried out: NUMA groups, `workers_per_stage: auto`, the draft model and the prediction."""

import json
import os
import signal
import subprocess
from pathlib import Path

from conftest import CARAVAN, TIMEOUT, serve

QUESTION = ("prompt", "Hello there", "-n", "24", "--temp", "0")


def up(folder, model, *arguments):
    return serve(folder, model, "--workers", "auto", "-c", "256", *arguments)


def caravan(*arguments):
    return subprocess.run([CARAVAN, *arguments], capture_output=True, text=True, timeout=TIMEOUT)


def draft_worker(cluster):
    [draft] = [child for child in cluster.children() if b"\0draft\0" in Path(f"/proc/{child}/cmdline").read_bytes()]
    return draft


def test_plan_predicts_from_a_probe_or_from_a_stated_bandwidth(tiny_model):
    probed = json.loads(caravan("plan", "-m", tiny_model, "--json").stdout)["prediction"]
    assert probed["probed"] and min(probed["prefill"], probed["decode"], probed["streams_decode"]) > 0
    stated = caravan("plan", "-m", tiny_model, "--memory-bandwidth", "400GB/s").stdout
    assert "one stream" in stated and "the stated 400.0 GB/s" in stated


def test_two_numa_nodes_are_a_group_with_a_member_on_each(tmp_path, tiny_model, monkeypatch):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    topology = f"pack:2 [numa(memory=4000000000)] core:1 pu:1(indexes={cpus[0]},{cpus[1]})"
    monkeypatch.setenv("HWLOC_SYNTHETIC", topology)
    with up(tmp_path, tiny_model, "--device", "cpu") as cluster:
        status = cluster.status()
        workers = status["workers"]
        assert [(w["stage"], w["numa_node"], w["experts"]) for w in workers] == [(0, 0, [0, 3]), (0, 1, [4, 7])]
        assert [os.sched_getaffinity(w["pid"]) for w in workers] == [{cpu} for cpu in cpus]
        assert all(w["resident_bytes"] <= w["planned_bytes"] for w in workers)
        assert status["prediction"]["decode"] > 0
        assert cluster.output(*QUESTION)


def test_auto_measures_the_links_before_it_loads(tmp_path, tiny_model):
    file = tmp_path / "cluster.yaml"
    file.write_text("workers_per_stage: auto\nnodes: [{name: a, threads: 1}, {name: b, threads: 1}]\n")
    with up(tmp_path, tiny_model, file) as cluster:
        assert "the slowest link takes" in cluster.log.read_text()
        assert cluster.output(*QUESTION)


def test_a_draft_model_changes_no_token_and_may_be_lost(tmp_path, tiny_model):
    with up(tmp_path, tiny_model, "--speculation", "false") as plain:
        expected = plain.output(*QUESTION)
    with up(tmp_path, tiny_model, "--draft-model", tiny_model) as cluster:
        assert cluster.status()["draft_bytes"] > 0
        assert cluster.output(*QUESTION) == expected
        os.kill(draft_worker(cluster), signal.SIGKILL)
        assert cluster.output(*QUESTION) == expected


def test_a_draft_model_leaves_nothing_behind(tmp_path, tiny_model):
    with up(tmp_path, tiny_model, "--draft-model", tiny_model) as cluster:
        draft = draft_worker(cluster)
    assert not Path(f"/proc/{draft}").exists()
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["up.log"]


def test_a_draft_model_with_other_tokens_is_refused(tmp_path, tiny_model):
    one, other = (b"\1\0\0\0\0\0\0\0" + letter for letter in (b"y", b"z"))  # a GGUF string has its length first
    swapped = Path(tiny_model).read_bytes().replace(one + other, other + one, 1)
    (tmp_path / "draft.gguf").write_bytes(swapped)
    refusal = caravan("run", "-m", tiny_model, "--draft-model", tmp_path / "draft.gguf", "-p", "Hello")
    assert refusal.returncode == 1
    assert "draft_model: its token" in refusal.stderr and 'is "z", and the model\'s is "y"' in refusal.stderr
