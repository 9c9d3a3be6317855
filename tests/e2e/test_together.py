"""Every model with every feature: seeded combinations give the output of one plain worker.

The combinations pair each model with each choice below. $CARAVAN_SEED draws others, and $CARAVAN_ALL_PAIRS pairs every
two choices.
"""

import functools
import itertools
import json
import os
import random
import shutil
import signal
import statistics
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import FAMILIES, chat_model, serve_file, wait_until

CHOICES = {
    "family": FAMILIES,
    # These change the arithmetic, so the plain worker has them too.
    "precision": ["fast", "float"],
    "kv_type": ["f32", "f16", "bf16", "fp8"],
    "dense_type": ["none", "q8_0"],
    # These change it by rounding alone.
    "members": [1, 2, 3],
    "device": ["cpu", "gpu", "hybrid"] if shutil.which("nvidia-smi") else ["cpu"],
    # These change nothing.
    "stages": [1, 2],
    "nodes": ["one", "each"],
    "threads": [1, 2],
    "chunk_tokens": [7, 512],
    "cache_tokens": [512, 4096],
    "weights": ["mmap", "read", "expert_cache"],
    "prompt_cache": ["off", "memory", "disk"],
    "drafts": ["off", "text", "model"],
    "gpu_loop": [False, True],
    "event": ["none", "kill", "rescale", "restart"],
}
ARITHMETIC = ["family", "precision", "kv_type", "dense_type"]
ROUNDING = ["members", "device", "nodes"]
PLAIN = {key: values[0] for key, values in CHOICES.items()} | {"chunk_tokens": 512, "cache_tokens": 4096}

SCHEMA = {"type": "array", "items": {"enum": ["caravanserai", "caravan", "camel"]}, "minItems": 40}
REQUESTS = [
    {"temperature": 0},
    {"temperature": 1, "repetition_penalty": 1.1, "min_p": 0.01},
    {"temperature": 1, "logit_bias": {"65": 60, "66": 57, "67": 56}},  # so that drafts are right and wrong
    {"temperature": 1, "response_format": {"type": "json_schema", "json_schema": {"name": "words", "schema": SCHEMA}}},
]
QUESTION = "The caravan crossed the desert by night, and rested by day. " * 3  # more than a page


def is_possible(setup):
    # A rescale keeps the groups' shares only if each group lies within a node.
    return not (setup["event"] == "rescale" and setup["members"] > 1 and setup["nodes"] == "each")


def draw_setups(seed, all_pairs):
    def pairs(setup):
        return {pair for pair in itertools.combinations(setup.items(), 2) if all_pairs or pair[0][0] == "family"}

    rng = random.Random(seed)
    drawn = ({key: rng.choice(values) for key, values in CHOICES.items()} for _ in range(1000))
    candidates = [(setup, pairs(setup)) for setup in drawn if is_possible(setup)]
    untried = set().union(*(own for _, own in candidates))
    while untried:
        setup, own = max(candidates, key=lambda candidate: len(candidate[1] & untried))
        untried -= own
        yield setup


def cluster_file(setup, model, folder):
    workers = setup["stages"] * setup["members"]
    node = {"threads": setup["threads"], "device": "cpu" if setup["device"] == "cpu" else "cuda"}
    node |= {"expert_cache": "1MB"} if setup["weights"] == "expert_cache" else {"load": setup["weights"]}
    node |= {"gpu_experts": False} if setup["device"] == "hybrid" else {}
    counts = [workers] if setup["nodes"] == "one" else [1] * workers
    return {
        **{
            key: setup[key]
            for key in ["precision", "kv_type", "dense_type", "chunk_tokens", "cache_tokens", "gpu_loop"]
        },
        "model": str(model),
        "context": 512,
        "max_sequences": len(REQUESTS),
        "workers_per_stage": setup["members"],
        "prefix_cache": setup["prompt_cache"] != "off",
        "cache_dir": str(folder / "prompts") if setup["prompt_cache"] == "disk" else "none",
        "speculation": setup["drafts"] != "off",
        "draft_model": str(model) if setup["drafts"] == "model" else "none",
        "nodes": [{"name": f"n{i}", "workers": count, **node} for i, count in enumerate(counts)],
    }


def converse(cluster):
    """Each request's tokens and their logprobs, over two turns that share a prefix. The requests run at once."""

    def turns(seed):
        messages = [{"role": "user", "content": QUESTION}]
        scored = []
        with cluster.client() as client:
            for _ in range(2):
                body = {"return_token_ids": True, "chat_template_kwargs": {"thinking": False}, **REQUESTS[seed]}
                (choice,) = client.chat.completions.create(
                    model="any", messages=messages, max_tokens=24, seed=seed, logprobs=True, extra_body=body
                ).choices
                scored.append((choice.token_ids, [token.logprob for token in choice.logprobs.content]))
                messages += [{"role": "assistant", "content": "So it did."}, {"role": "user", "content": "Go on."}]
        return scored

    with ThreadPoolExecutor(len(REQUESTS)) as pool:
        return [turn for scored in pool.map(turns, range(len(REQUESTS))) for turn in scored]


def kill_a_worker(cluster, _setup):
    victim = cluster.status()["workers"][-1]["pid"]
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: (now := cluster.status())["state"] == "ready" and now["workers"][-1]["pid"] != victim)


def rescale(cluster, setup):
    if setup["stages"] == 2 and setup["nodes"] == "each":
        cluster.output("drain", "n0")
    else:
        cluster.output("scale", f"n0={(3 - setup['stages']) * setup['members']}")
    assert cluster.status()["workers"][-1]["stage"] == 2 - setup["stages"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {family: chat_model(family, tmp_path_factory.mktemp("model")) for family in FAMILIES}


@pytest.fixture(scope="module")
def plain_output(models, tmp_path_factory):
    """Of a cluster that shares only the given keys with a setup."""

    @functools.cache
    def run(text):
        setup = json.loads(text)
        folder = tmp_path_factory.mktemp("plain")
        with serve_file(folder, cluster_file(setup, models[setup["family"]], folder)) as cluster:
            return converse(cluster)

    return lambda setup, keys: run(json.dumps(PLAIN | {key: setup[key] for key in keys}))


def differences_until_tokens_part(ours, theirs):
    for (our_tokens, our_logprobs), (their_tokens, their_logprobs) in zip(ours, theirs, strict=True):
        for our_token, their_token, a, b in zip(our_tokens, their_tokens, our_logprobs, their_logprobs, strict=False):
            if our_token != their_token:
                break
            yield abs(a - b)


SETUPS = list(draw_setups(int(os.environ.get("CARAVAN_SEED", 1)), "CARAVAN_ALL_PAIRS" in os.environ))


@pytest.mark.parametrize("setup", SETUPS, ids=lambda setup: "-".join(map(str, setup.values())))
def test_a_combination_gives_the_output_of_a_plain_worker(setup, models, plain_output, tmp_path):
    expected = plain_output(setup, ARITHMETIC)
    if setup["members"] > 1 or setup["device"] != "cpu":
        alone, expected = expected, plain_output(setup, ARITHMETIC + ROUNDING)
        differences = list(differences_until_tokens_part(expected, alone))
        assert len(differences) >= 2 * len(alone)
        exact = setup["precision"] == "float" and setup["kv_type"] == "f32"
        assert statistics.median(differences) < (1e-3 if exact else 0.1)

    config = cluster_file(setup, models[setup["family"]], tmp_path)
    with serve_file(tmp_path, config) as cluster, ThreadPoolExecutor(1) as pool:
        assert converse(cluster) == expected
        for worker in cluster.status()["workers"]:
            assert worker["resident_bytes"] <= worker["planned_bytes"]
        if event := {"kill": kill_a_worker, "rescale": rescale}.get(setup["event"]):
            over = pool.submit(lambda: (wait_until(lambda: not cluster.is_idle()), event(cluster, setup)))
            while not over.done():
                assert converse(cluster) == expected
            over.result()
            assert converse(cluster) == expected
    if setup["event"] == "restart":
        with serve_file(tmp_path, config) as cluster:
            assert converse(cluster) == expected
