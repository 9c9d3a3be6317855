"""Real clusters for the tests. $CARAVAN_BUILD is the build folder."""

import contextlib
import json
import os
import re
import subprocess
import time
import urllib.request
from pathlib import Path

import anthropic
import openai
import pytest

BUILD = Path(os.environ.get("CARAVAN_BUILD", Path(__file__).parents[2] / "build/release"))
CARAVAN = BUILD / "caravan"
REFERENCE_DATA = Path(os.environ.get("CARAVAN_REFERENCE_DATA", Path(__file__).parents[3] / "shared"))
TIMEOUT = 600
SKIPPED = 77  # the exit status that CTest reports as a skip
FAMILIES = ["kimi-k2", "kimi-k3", "k2-horizon"]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Cluster:
    """`caravan up` on a free port, with its credentials in `folder`."""

    def __init__(self, folder, arguments, env=None, command="up"):
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("CARAVAN_API")}
        self.env |= {"XDG_STATE_HOME": str(folder)} | (env or {})
        self.log = folder / "up.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen([CARAVAN, command, "--port", "0", *arguments], env=self.env, stderr=log)

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"ready at (https?://\S+) ", self.log.read_text())

        self.url = self.env["CARAVAN_URL"] = wait_until(ready)[1]

    def client(self, api_key="unused"):
        direct = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=api_key, max_retries=0, http_client=direct)

    def anthropic_client(self, api_key="unused", **options):
        direct = anthropic.DefaultHttpxClient(trust_env=False)
        return anthropic.Anthropic(base_url=self.url, api_key=api_key, max_retries=0, http_client=direct, **options)

    def status(self):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/status") as response:
            return json.load(response)

    def logit_bias(self, biases):
        """`biases` by token id, in place of texts that are one token each."""
        by_id = {}
        with self.client() as client:
            for text, bias in biases.items():
                body = {"prompt": text, "add_special_tokens": False}
                (token,) = client.post(f"{self.url}/tokenize", body=body, cast_to=object)["tokens"]
                by_id[str(token)] = bias
        return by_id

    def children(self):
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return [int(child) for file in lists for child in file.read_text().split()]

    def is_idle(self):
        status = self.status()
        return status["running"] == status["waiting"] == 0

    def run(self, *arguments, stdin=b"", **env):
        command = [CARAVAN, *arguments]
        result = subprocess.run(command, input=stdin, env=self.env | env, capture_output=True, timeout=TIMEOUT)
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        return result

    def output(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout


@contextlib.contextmanager
def serving(cluster):
    try:
        cluster.wait_until_ready()
        yield cluster
    finally:
        cluster.process.terminate()
        cluster.process.wait(TIMEOUT)
    assert cluster.process.returncode == 0, cluster.log.read_text()


def serve(folder, model, *arguments, workers=2):
    return serving(Cluster(folder, ["-m", model, "--workers", str(workers), "--threads", "1", *arguments]))


def write_cluster_file(folder, config):
    path = folder / "cluster.yaml"
    path.write_text(json.dumps(config, default=str))
    return path


def serve_file(folder, config, *arguments, env=None):
    """`config` is the contents of a cluster file."""
    return serving(Cluster(folder, [write_cluster_file(folder, config), *arguments], env))


def reference(relative):
    """A path in the reference data. Without that folder, the rest of the test file is skipped."""
    if not (REFERENCE_DATA / "fixtures").exists():
        pytest.exit("skipped: no reference data; set CARAVAN_REFERENCE_DATA", returncode=SKIPPED)
    return REFERENCE_DATA / relative


def chat_model(family, folder):
    """Random weights with the real chat format of one of FAMILIES, and 512 tokens. It may be written in `folder`."""
    kimi_k2 = reference("fixtures/kimi-k2-tiny-int4")
    if family != "kimi-k3":
        return {"kimi-k2": kimi_k2, "k2-horizon": reference("fixtures/k2-horizon-tiny-mxfp8")}[family]

    # This miniature has no tokenizer, so it gets Kimi K2's 480 tokens, followed by its own control tokens.
    model = folder / family
    model.mkdir()
    for file in [*reference("fixtures/kimi-k3-tiny").glob("model*"), kimi_k2 / "tiktoken.model"]:
        (model / file.name).symlink_to(file)
    config = json.loads(reference("fixtures/kimi-k3-tiny/config.json").read_text())
    config["eos_token_id"] = config["text_config"]["eos_token_id"] = 482
    (model / "config.json").write_text(json.dumps(config))
    tokenizer = json.loads(reference("models/kimi-k3/tokenizer_config.json").read_text())
    controls = list(tokenizer["added_tokens_decoder"].values())
    tokenizer["added_tokens_decoder"] = {str(480 + i): token for i, token in enumerate(controls)}
    (model / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    return model


@pytest.fixture(scope="session", params=FAMILIES)
def chat_cluster(request, tmp_path_factory):
    """A cluster for each chat format in turn. `family` says which."""
    folder = tmp_path_factory.mktemp(request.param)
    with serve(folder, chat_model(request.param, folder), "-c", "8192") as running:
        running.family = request.param
        yield running


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return subprocess.check_output([BUILD / "write_tiny_model", tmp_path_factory.mktemp("model")], text=True).strip()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, tiny_model):
    with serve(tmp_path_factory.mktemp("cluster"), tiny_model) as running:
        yield running
