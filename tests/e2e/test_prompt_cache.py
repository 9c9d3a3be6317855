"""The prompt cache on real stages, with and without recurrent states."""

import random

import pytest
from conftest import chat_model, serve

KIMIS = ["kimi-k2", "kimi-k3"]


def noise(count, seed):
    return random.Random(seed).choices(range(400), k=count)


def complete(cluster, prompt, **extra):
    """The new tokens, their logprobs, and the prompt's cached tokens."""
    body = {"return_token_ids": True, "ignore_eos": True, **extra}
    reply = cluster.client().completions.create(
        model="any", prompt=prompt, max_tokens=12, seed=1, logprobs=1, extra_body=body
    )
    choice = reply.choices[0]
    return choice.token_ids, choice.logprobs.token_logprobs, reply.usage.prompt_tokens_details.cached_tokens


@pytest.fixture(scope="module", params=KIMIS)
def kimi(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with serve(folder, chat_model(request.param, folder), "-c", "2048") as running:
        running.recurrent = request.param == "kimi-k3"
        yield running


def test_a_prompt_sent_again_and_the_next_turn_are_cached_and_give_the_cold_output(kimi):
    prompt = noise(150, 1)
    tokens, logprobs, cached = complete(kimi, prompt, speculation=False)
    assert cached == 0
    next_turn = prompt + tokens + noise(20, 2)
    cold_tokens, cold_logprobs, cached = complete(kimi, next_turn, cache_prompt=False)
    assert cached == 0
    assert complete(kimi, next_turn) == (cold_tokens, pytest.approx(cold_logprobs, abs=1e-3), 161)
    assert complete(kimi, prompt) == (tokens, logprobs, 149)


def test_samples_of_one_prompt_compute_it_once(kimi):
    before = kimi.status()["tokens"]["prompt"]
    kimi.client().completions.create(model="any", prompt=noise(300, 3), max_tokens=4, n=4)
    assert kimi.status()["tokens"]["prompt"] - before == 300 + 3


def test_an_edit_runs_only_the_tokens_after_the_nearest_snapshot(kimi):
    def ask(*turns):
        roles = ["system", "user", "assistant", "user"]
        messages = [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=False)]
        before = kimi.status()["tokens"]["prompt"]
        usage = kimi.client().chat.completions.create(model="any", messages=messages, max_tokens=4).usage
        cached = usage.prompt_tokens_details.cached_tokens
        assert kimi.status()["tokens"]["prompt"] - before == usage.prompt_tokens - cached
        return usage.prompt_tokens, cached

    system, question = "Answer in rhyme. " * 8, "What is there to see in the desert? " * 4
    first, _ = ask(system, question)
    _, continued = ask(system, question, "Sand.", "And at night?")
    _, edited = ask(system, question + "Be brief.", "Sand.", "And at night?")
    _, other = ask(system, "Hello.")
    assert first - 64 < continued <= first + 4
    assert 32 < other <= edited <= continued
    assert (edited > other) != kimi.recurrent


@pytest.mark.parametrize("family", KIMIS)
@pytest.mark.parametrize("group", ["1", "2"])
def test_a_restart_keeps_the_disk_cache_and_damage_is_only_a_miss(tmp_path, family, group):
    model, cache = chat_model(family, tmp_path), tmp_path / "cache"

    def start_and_complete():
        with serve(tmp_path, model, "-c", "512", "--cache-dir", cache, "--workers-per-stage", group) as cluster:
            return complete(cluster, noise(200, 4))

    tokens, logprobs, cached = start_and_complete()
    assert cached == 0
    assert start_and_complete() == (tokens, logprobs, 192)

    for entry in max(cache.iterdir(), key=lambda folder: len(list(folder.iterdir()))).glob("*-*"):
        entry.write_bytes(entry.read_bytes()[:-4] + b"oops")
    assert start_and_complete() == (tokens, logprobs, 0)
    assert "is damaged" in (tmp_path / "up.log").read_text()
