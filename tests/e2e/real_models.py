"""Trained models from the hub, and the output of transformers that make_reference.py recorded for them."""

import json
import os
import urllib.request
from pathlib import Path

import pytest
from conftest import SKIPPED


class RealModel:
    def __init__(self, name):
        reference = json.loads((Path(__file__).parent / f"references/{name}.json").read_text())
        self.repository, self.max_tokens, self.cases = reference["model"], reference["max_tokens"], reference["cases"]
        self.address = f"hf://{self.repository}"

    def require_hub(self):
        """Asks with another client than Caravan's, so that a broken downloader is a failure and not a skip."""
        url = f"{os.environ.get('HF_ENDPOINT', 'https://huggingface.co')}/{self.repository}/resolve/main/config.json"
        try:
            urllib.request.urlopen(url, timeout=30).close()
        except OSError as error:
            pytest.exit(f"skipped: {url}: {error}", returncode=SKIPPED)

    def assert_matches_transformers(self, client, case):
        url = str(client.base_url.join("/tokenize"))
        assert client.post(url, body={"messages": case["messages"]}, cast_to=object)["tokens"] == case["prompt_ids"]
        choice = client.chat.completions.create(
            model=self.address,
            messages=case["messages"],
            max_tokens=self.max_tokens,
            temperature=0,
            logprobs=True,
            extra_body={"return_token_ids": True},
        ).choices[0]
        assert choice.token_ids == case["token_ids"]
        assert choice.message.content == case["text"]
        assert [token.logprob for token in choice.logprobs.content] == pytest.approx(case["logprobs"], abs=1e-3)
