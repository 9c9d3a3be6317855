"""Clients that leave, share a cluster or wait long, on a tiny checkpoint."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest
from conftest import serve, serve_file, wait_until
from soak import soak

CHUNK = 64
EXACT = {"ignore_eos": True, "return_token_ids": True}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, tiny_model):
    options = ["--chunk-tokens", str(CHUNK), "--max-sequences", "2"]
    with serve(tmp_path_factory.mktemp("serving"), tiny_model, *options) as running:
        yield running


@contextlib.contextmanager
def last_stage_paused(cluster):
    pid = cluster.status()["workers"][-1]["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):  # on a very slow machine it has been replaced
            os.kill(pid, signal.SIGCONT)


def long_prompt(first_token, chunks=20):
    return [first_token] + [i % 251 for i in range(chunks * CHUNK)]


def complete(cluster, prompt, **options):
    return cluster.client().completions.create(model="any", prompt=prompt, extra_body=EXACT, **options)


def cached_tokens(cluster, prompt):
    return complete(cluster, prompt, max_tokens=1).usage.prompt_tokens_details.cached_tokens


def test_a_client_that_leaves_while_queued_costs_nothing(cluster):
    prompt = long_prompt(1, chunks=3)
    with last_stage_paused(cluster), complete(cluster, [[2], [3]], stream=True):
        wait_until(lambda: cluster.status()["running"] == 2)
        with complete(cluster, prompt, stream=True):
            wait_until(lambda: cluster.status()["waiting"] == 1)
        wait_until(lambda: cluster.status()["waiting"] == 0)
    wait_until(cluster.is_idle)
    assert cached_tokens(cluster, prompt) == 0


def test_a_client_that_leaves_in_prefill_stops_it_and_its_chunks_stay_cached(cluster):
    prompt = long_prompt(4)
    with last_stage_paused(cluster):
        with complete(cluster, prompt, stream=True):
            wait_until(lambda: cluster.status()["running"] == 1)
        wait_until(cluster.is_idle)
    complete(cluster, [5], max_tokens=1)  # steps finish in order, so the earlier ones are done after this
    assert CHUNK <= cached_tokens(cluster, prompt) <= 4 * CHUNK


def test_a_client_that_leaves_in_decode_stops_it_and_its_tokens_stay_cached(cluster):
    tokens = [6]
    before = cluster.status()["steps"]
    with complete(cluster, tokens, stream=True, max_tokens=4000, n=64) as stream:
        while len(tokens) <= CHUNK + 1:
            choice = next(stream).choices[0]
            tokens += choice.token_ids if choice.index == 0 else []
    wait_until(cluster.is_idle)
    assert cluster.status()["steps"] - before < 4000 * 64 / 2
    assert cached_tokens(cluster, tokens) == len(tokens) - 1


def test_a_stream_keeps_getting_tokens_while_a_long_prompt_is_read(cluster):
    with last_stage_paused(cluster):
        stream = complete(cluster, [[7], long_prompt(8)], stream=True, max_tokens=64)
    order = [chunk.choices[0].index for chunk in stream]
    assert order.index(1) >= 5


def test_a_slow_stage_gets_headers_at_once_and_then_pings(cluster):
    request = {"model": "any", "max_tokens": 1, "messages": [{"role": "user", "content": "hello"}], "stream": True}
    with contextlib.ExitStack() as stack:
        with last_stage_paused(cluster):
            response = stack.enter_context(
                cluster.anthropic_client().messages.with_streaming_response.create(**request)
            )
            events = (line for line in response.iter_lines() if line.startswith("event: "))
            assert [next(events), next(events)] == ["event: message_start", "event: ping"]
        assert list(events)[-1] == "event: message_stop"


def test_many_streams_in_every_api_finish_or_are_forgotten(tmp_path, tiny_model):
    outcomes, _ = soak(tmp_path, tiny_model, streams=64, seconds=1)
    assert outcomes["finished"] > 0
    assert outcomes["hung up"] > 0


def test_a_chat_template_replaces_the_checkpoints_and_brings_its_tool_calls(tmp_path, tiny_model):
    template = Path(__file__).parents[1] / "coordinator/text/templates/json_in_tags.jinja"
    (tmp_path / "chat.jinja").write_text("Rules apply. " + template.read_text())
    parameters = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    tools = [{"type": "function", "function": {"name": "switch", "parameters": parameters}}]
    messages = [{"role": "user", "content": "Lights!"}]
    with serve_file(tmp_path, {"model": tiny_model, "chat_template": "chat.jinja"}) as cluster:
        client = cluster.client()
        tokens = client.post(f"{cluster.url}/tokenize", body={"messages": messages}, cast_to=object)["tokens"]
        prompt = client.post(f"{cluster.url}/detokenize", body={"tokens": tokens}, cast_to=object)["prompt"]
        assert prompt.startswith("Rules apply. ")
        choice = client.chat.completions.create(
            model="any", messages=messages, tools=tools, tool_choice="required", parallel_tool_calls=False, seed=1
        ).choices[0]
    (call,) = choice.message.tool_calls
    assert call.function.name == "switch"
    assert json.loads(call.function.arguments) in ({"on": True}, {"on": False})
