"""The official client against a cluster that serves a tiny checkpoint."""

from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from conftest import serve
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

HELLO = [{"role": "user", "content": "hello"}]
EXACT = {"ignore_eos": True, "return_token_ids": True}


@pytest.fixture
def client(cluster):
    with cluster.client() as opened:
        yield opened


def chat(client, messages=HELLO, **options):
    options = {"max_tokens": 8, "seed": 1, "extra_body": EXACT} | options
    return client.chat.completions.create(model="any", messages=messages, **options)


def complete(client, prompt, **options):
    options = {"max_tokens": 8, "temperature": 0, "extra_body": EXACT} | options
    return client.completions.create(model="any", prompt=prompt, **options)


def post(client, route, body):
    return client.post(str(client.base_url.join(route)), body=body, cast_to=object)


def test_the_model_is_listed(client):
    (model,) = client.models.list()
    assert client.models.retrieve(model.id) == model
    assert chat(client).model == model.id


def test_a_chat_streams_what_it_gives_whole_and_both_fit_the_clients_types(client):
    options = {"n": 2, "logprobs": True, "top_logprobs": 3}
    whole = ChatCompletion.model_validate(chat(client, **options).to_dict())
    stream = chat(client, stream=True, stream_options={"include_usage": True}, **options)
    chunks = [ChatCompletionChunk.model_validate(chunk.to_dict()) for chunk in stream]

    assert chunks[-1].usage == whole.usage
    assert whole.usage.completion_tokens == 16
    assert whole.choices[0].token_ids != whole.choices[1].token_ids
    for choice in whole.choices:
        parts = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
        assert "".join(part.delta.content or "" for part in parts) == choice.message.content
        assert sum((part.token_ids for part in parts), []) == choice.token_ids
        assert sum((part.logprobs.content for part in parts if part.logprobs), []) == choice.logprobs.content
        assert [len(token.top_logprobs) for token in choice.logprobs.content] == [3] * 8
        assert parts[-1].finish_reason == choice.finish_reason == "length"


def test_tokenize_gives_the_ids_that_a_chat_runs(client):
    tokens = post(client, "/tokenize", {"messages": HELLO})["tokens"]
    answer = chat(client, temperature=0)
    assert answer.usage.prompt_tokens == len(tokens)
    assert complete(client, tokens).choices[0].token_ids == answer.choices[0].token_ids
    assert "hello" in post(client, "/detokenize", {"tokens": tokens})["prompt"]


def test_scoring_agrees_with_generating(client):
    prompt = list(range(30, 130))
    made = Completion.model_validate(complete(client, prompt, logprobs=1, max_tokens=1).to_dict()).choices[0]
    scored = complete(client, prompt + made.token_ids, logprobs=1, echo=True, max_tokens=0).choices[0].logprobs
    assert len(scored.token_logprobs) == len(prompt) + 1
    assert scored.token_logprobs[0] is None
    assert scored.token_logprobs[-1] == pytest.approx(made.logprobs.token_logprobs[0], abs=1e-4)
    assert scored.token_logprobs[-1] == max(scored.top_logprobs[-1].values())


def test_a_prompt_gets_the_same_tokens_alone_in_a_batch_or_among_other_clients(client):
    prompts = [f"prompt number {i}" for i in range(6)]
    with ThreadPoolExecutor(len(prompts)) as pool:
        apart = list(pool.map(lambda prompt: complete(client, prompt).choices[0].token_ids, prompts))
    assert [choice.token_ids for choice in complete(client, prompts).choices] == apart
    assert complete(client, prompts[3]).choices[0].token_ids == apart[3]


def test_logit_bias_and_stops_steer_the_output(client):
    letters = {"logit_bias": {str(ord("a")): 100}}
    assert complete(client, "x", **letters).choices[0].text == "a" * 8
    stopped = complete(client, "x", stop="aaa", **letters)
    assert (stopped.choices[0].text, stopped.choices[0].finish_reason) == ("", "stop")
    assert stopped.usage.completion_tokens == 3
    ended = chat(client, logit_bias={"507": 100}, extra_body={"return_token_ids": True}).choices[0]
    assert (ended.message.content, ended.finish_reason, ended.token_ids) == ("", "stop", [507])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"functions": [{"name": "ls"}]}, "functions"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]}, "image"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": 7}]}, "content"),
        ({"messages": [{"role": "user", "content": "#" * 5000}]}, "4096"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(client, options, named):
    with pytest.raises(openai.BadRequestError, match=named):
        chat(client, **options)


def test_a_key_is_needed_and_output_ends_where_the_context_does(tmp_path, tiny_model):
    (tmp_path / "key").write_text("open-sesame\n")
    with serve(tmp_path, tiny_model, "--api-key-file", tmp_path / "key", "-c", "64") as cluster:
        with pytest.raises(openai.AuthenticationError):
            chat(cluster.client("wrong"))
        for client in cluster.anthropic_client("open-sesame"), cluster.anthropic_client(None, auth_token="open-sesame"):
            answer = client.messages.create(model="any", messages=HELLO, max_tokens=99, extra_body=EXACT)
            assert answer.stop_reason == "model_context_window_exceeded"
        with pytest.raises(anthropic.AuthenticationError):
            cluster.anthropic_client("wrong").models.list()
        answer = chat(cluster.client("open-sesame"), max_tokens=None)
        assert (answer.choices[0].finish_reason, answer.usage.total_tokens) == ("length", 64)
        assert "CARAVAN_API_KEY" in cluster.run("status").stderr
        assert "ready" in cluster.output("status", CARAVAN_API_KEY="open-sesame")
