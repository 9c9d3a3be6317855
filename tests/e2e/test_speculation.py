"""Speculation on two real stages gives the output of plain decoding, to the bit."""

import pytest
from conftest import chat_model, serve, wait_until

# Random weights repeat nothing. Held to three tokens, one of them likely, they make drafts both right and wrong.
FEW_TOKENS = {"logit_bias": {"65": 60, "66": 57, "67": 56}}
SCHEMA = {"type": "array", "items": {"enum": ["caravanserai", "caravan", "camel"]}, "minItems": 40}
CASES = {
    "greedy": {"temperature": 0, **FEW_TOKENS, "frequency_penalty": 0.2},
    "sampled": {"temperature": 1, **FEW_TOKENS},
    "penalties": {"temperature": 1, **FEW_TOKENS, "repetition_penalty": 1.01, "frequency_penalty": 0.02},
    "schema": {"response_format": {"type": "json_schema", "json_schema": {"name": "words", "schema": SCHEMA}}},
}


def write(cluster, options, max_tokens=160):
    body = {"return_token_ids": True, "cache_prompt": False, "chat_template_kwargs": {"thinking": False}, **options}
    messages = [{"role": "user", "content": "Go on."}]
    reply = cluster.client().chat.completions.create(
        model="any", messages=messages, max_tokens=max_tokens, seed=5, logprobs=True, top_logprobs=2, extra_body=body
    )
    return reply.choices[0].token_ids, reply.choices[0].logprobs


def guesses(cluster):
    tokens = cluster.status()["tokens"]
    return tokens["accepted"], tokens["drafted"] - tokens["accepted"]


@pytest.fixture(scope="module", params=["kimi-k2", "kimi-k3"])
def kimi(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with serve(folder, chat_model(request.param, folder), "-c", "1024") as running:
        yield running


@pytest.mark.parametrize("case", CASES)
def test_right_and_wrong_drafts_leave_the_output_alone(kimi, case):
    before = guesses(kimi)
    plain = write(kimi, CASES[case] | {"speculation": False})
    assert guesses(kimi) == before
    assert write(kimi, CASES[case]) == plain
    right, wrong = guesses(kimi)
    assert right > before[0]
    assert wrong > before[1]


def test_a_draft_model_guesses_what_the_text_cannot(tmp_path):
    model = chat_model("k2-horizon", tmp_path)
    options = {"temperature": 1, "top_k": 0, "top_p": 1, "ignore_eos": True, "cache_prompt": True}
    with serve(tmp_path, model, "-c", "1024", "--draft-model", model) as cluster:
        plain = write(cluster, options | {"speculation": False}, 48)

        # Nothing waits for the draft model, so whether it is in time depends on the machine.
        def has_guessed():
            assert write(cluster, options, 48) == plain
            return guesses(cluster)[0] > 16

        wait_until(has_guessed)
