"""long_prompt.py [--tokens N]: times how long a coordinator takes to read a long conversation, while a stream runs.

The conversation is an agent that reads this repository's sources. The model is a miniature with Kimi K2.6's whole
tokenizer and its chat format, made from the reference data.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import random
import statistics
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

from conftest import reference, serve

SOURCES = sorted(Path(__file__).parents[2].glob("coordinator/**/*.cc"))
VOCABULARY = 163_840
TOOLS = [{"name": "read", "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}}}]


def widen(shard, target):
    """Copies a safetensors file, with random BF16 rows for the whole vocabulary in place of its embedding or head."""
    data = shard.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header, tensors = json.loads(data[8:start]), bytearray()
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        values = data[start + tensor["data_offsets"][0] : start + tensor["data_offsets"][1]]
        if name.endswith(("embed_tokens.weight", "lm_head.weight")):
            values = bytearray(random.Random(name).randbytes(len(values) // tensor["shape"][0] * VOCABULARY))
            values[1::2] = values[1::2].translate(b"\x3d\x3e\xbd\xbe" * 64)  # either sign, from 1/32 to 1/2
            tensor["shape"][0] = VOCABULARY
        tensor["data_offsets"] = [len(tensors), len(tensors) + len(values)]
        tensors += values
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    target.write_bytes(len(text).to_bytes(8, "little") + text + tensors)


def write_model(folder):
    miniature = reference("fixtures/kimi-k2-tiny-int4")
    folder.mkdir()
    for shard in miniature.glob("model-*.safetensors"):
        widen(shard, folder / shard.name)
    (folder / "model.safetensors.index.json").symlink_to(miniature / "model.safetensors.index.json")
    for name in "tiktoken.model", "tokenizer_config.json", "chat_template.jinja":
        (folder / name).symlink_to(reference("models/kimi-k2") / name)
    config = json.loads((miniature / "config.json").read_text())
    config["text_config"]["vocab_size"] = VOCABULARY
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def post(cluster, route, body):
    connection = http.client.HTTPConnection(urlsplit(cluster.url).netloc)
    connection.request("POST", route, body)
    return connection.getresponse()


def count_tokens(cluster, body):
    return json.load(post(cluster, "/v1/messages/count_tokens", body))["input_tokens"]


def conversation(cluster, tokens):
    """A request's body, with at least so many tokens."""
    messages = [{"role": "user", "content": "Review this repository."}]
    for i, path in enumerate(itertools.cycle(SOURCES)):
        call = {"type": "tool_use", "id": f"call_{i}", "name": "read", "input": {"path": path.name}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": path.read_text()}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        body = json.dumps({"messages": messages, "tools": TOOLS}).encode()
        if len(body) > 3.5 * tokens and count_tokens(cluster, body) >= tokens:
            return body


@contextlib.contextmanager
def running_stream(cluster):
    """Gives a list that grows by the time of each token."""
    body = {"prompt": "Once", "max_tokens": 10**6, "stream": True, "ignore_eos": True, "return_token_ids": True}
    times, done = [], threading.Event()

    def read():
        with post(cluster, "/v1/completions", json.dumps(body | {"speculation": False})) as response:
            for line in itertools.takewhile(lambda _: not done.is_set(), response):
                if line.startswith(b"data:"):
                    times.append(time.perf_counter())

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield times
    finally:
        done.set()
        reader.join()


def report(label, seconds):
    print(f"{label}: median {statistics.median(seconds) * 1000:.1f} ms, longest {max(seconds) * 1000:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=200_000)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder), write_model(Path(folder) / "model"), "-c", "65536", workers=1) as cluster,
    ):
        body = conversation(cluster, arguments.tokens)
        with running_stream(cluster) as times:
            time.sleep(4)
            alone = len(times)
            durations = []
            while sum(durations) < 4:
                start = time.perf_counter()
                tokens = count_tokens(cluster, body)
                durations.append(time.perf_counter() - start)

    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    report(f"a conversation of {tokens:,} tokens in {len(body):,} bytes", durations)
    report("the stream's gaps alone", gaps[: alone - 1])
    report("the stream's gaps meanwhile", gaps[alone - 1 :])


if __name__ == "__main__":
    main()
