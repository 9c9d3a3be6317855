"""Real weights on two workers, against the output of transformers that make_reference.py recorded."""

import json
import os
import urllib.request
from pathlib import Path

import pytest
from conftest import SKIPPED, serve

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
MODEL = f"hf://{REFERENCE['model']}"


@pytest.fixture(scope="module", autouse=True)
def model_hub():
    """Asks with another client than Caravan's, so that a broken downloader is a failure and not a skip."""
    url = f"{os.environ.get('HF_ENDPOINT', 'https://huggingface.co')}/{REFERENCE['model']}/resolve/main/config.json"
    try:
        urllib.request.urlopen(url, timeout=30).close()
    except OSError as error:
        pytest.exit(f"skipped: {url}: {error}", returncode=SKIPPED)


def chat(client, messages):
    return client.chat.completions.create(
        model=MODEL,
        messages=messages,
        max_tokens=REFERENCE["max_tokens"],
        temperature=0,
        logprobs=True,
        extra_body={"return_token_ids": True},
    ).choices[0]


@pytest.fixture(scope="module")
def float_client(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("float"), MODEL, "--precision", "float", "-c", "1024") as cluster:
        yield cluster.client()


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["messages"][-1]["content"][:20])
def test_float_gives_the_greedy_tokens_of_transformers(float_client, case):
    url = str(float_client.base_url.join("/tokenize"))
    assert float_client.post(url, body={"messages": case["messages"]}, cast_to=object)["tokens"] == case["prompt_ids"]
    choice = chat(float_client, case["messages"])
    assert choice.token_ids == case["token_ids"]
    assert choice.message.content == case["text"]
    assert [token.logprob for token in choice.logprobs.content] == pytest.approx(case["logprobs"], abs=1e-3)


def test_fast_gives_a_sensible_answer(tmp_path):
    with serve(tmp_path, MODEL, "-c", "1024") as cluster:
        assert "Paris" in cluster.output("prompt", "What is the capital of France?", "--temp", "0", "-n", "48")
