"""growth.py [WORD...]: times what users call at growing sizes, and gives the coordinator's peak memory after each.

The model is a miniature with Kimi K2.6's whole vocabulary and chat format, so that what surrounds the arithmetic
shows. With words, only the jobs whose names contain one are run. A job is marked if its time grows faster than it does.
"""

import functools
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conftest import BUILD, serve
from long_prompt import SOURCES, post, write_model

RNG = random.Random(1)
CODE = "".join(path.read_text() for path in SOURCES)
QUESTION = [{"role": "user", "content": "Go on."}]
TEXTS = {
    "code": lambda size: (CODE * (size // len(CODE) + 1))[:size],
    "one word": lambda size: "".join(RNG.choices("abcdefghijklmnopqrstuvwxyz", k=size)),
    "spaces": lambda size: " " * size,
    "Chinese": lambda size: "".join(map(chr, RNG.choices(range(0x4E00, 0x5600), k=size // 3))),
}
ROUTES = {
    "completions": lambda count: {"prompt": "Once", "max_tokens": count},
    "chat/completions": lambda count: {"messages": QUESTION, "max_tokens": count},
    "responses": lambda count: {"input": "Go on.", "max_output_tokens": count},
    "messages": lambda count: {"messages": QUESTION, "max_tokens": count},
}
SAMPLERS = {
    "greedy": {},
    "whole distribution": {"temperature": 1, "top_p": 1, "top_k": 0},
    "top_p": {"temperature": 1, "top_p": 0.95, "top_k": 0},
    "top_k and min_p": {"temperature": 1, "top_k": 40, "min_p": 0.05},
    "penalties": {"temperature": 1, "repetition_penalty": 1.1, "frequency_penalty": 0.1},
    "20 logprobs": {"temperature": 1, "logprobs": 20},
    "300 biases": {"temperature": 1, "logit_bias": {str(token): 1 for token in range(300)}},
}


def ids(count):
    return RNG.choices(range(160_000), k=count)


def messages(count):
    return [{"role": ("user", "assistant")[i % 2], "content": f"This is turn {i}."} for i in range(count + 1)]


def tools(count):
    schema = {"type": "object", "properties": {"path": {"type": "string"}, "lines": {"type": "integer"}}}
    return [{"type": "function", "function": {"name": f"tool_{i}", "parameters": schema}} for i in range(count)]


def generation(route, count, **fields):
    plain = {"temperature": 0, "ignore_eos": True, "speculation": False}
    return f"/v1/{route}", plain | ROUTES[route](count) | fields


def jobs():
    """Each is a name, a unit, sizes, and a function from a size to the requests that are sent at once."""
    for name, text in TEXTS.items():
        yield f"tokenize {name}", "byte", [10**5, 10**6], lambda n, text=text: [("/tokenize", {"prompt": text(n)})]
    yield "detokenize", "token", [10**4, 10**5], lambda n: [("/detokenize", {"tokens": ids(n)})]
    yield "template", "message", [100, 1000, 10_000], lambda n: [("/tokenize", {"messages": messages(n)})]
    yield "template", "tool", [50, 500], lambda n: [("/tokenize", {"messages": QUESTION, "tools": tools(n)})]
    for route in ROUTES:
        for stream in False, True:
            request = functools.partial(generation, route, stream=stream)
            yield f"{route}{', streamed' * stream}", "token", [1, 50, 500], lambda n, request=request: [request(n)]
    for name, fields in SAMPLERS.items():
        yield f"sample {name}", "token", [50, 500], lambda n, fields=fields: [generation("completions", n, **fields)]
    yield "score", "token", [200, 2000], lambda n: [generation("completions", 0, prompt=ids(n), echo=True, logprobs=5)]
    yield "streams of 16 tokens", "stream", [1, 16, 256], lambda n: [generation("completions", 16, stream=True)] * n
    yield "prompt", "token", [1, 100, 1000, 10**4, 10**5], lambda n: [generation("completions", 1, prompt=ids(n))]


def seconds_for(cluster, requests):
    def send(request):
        with post(cluster, *request) as response:
            reply = response.read()
            assert response.status == 200, reply

    encoded = [(route, json.dumps(body)) for route, body in requests]
    with ThreadPoolExecutor(len(requests)) as pool:
        start = time.perf_counter()
        list(pool.map(send, encoded))
        return time.perf_counter() - start


def take_peak_megabytes(cluster):
    process = Path(f"/proc/{cluster.process.pid}")
    peak = int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1])
    (process / "clear_refs").write_text("5")
    return peak / 1000


def report(name, unit, figures):
    """`figures` are sizes, with the seconds and the peak megabytes for each."""
    cells = [f"{size:,} in {seconds * 1000:,.1f} ms ({megabytes:.0f} MB)" for size, seconds, megabytes in figures]
    (small, small_seconds, _), (large, large_seconds, _) = figures[-2:]
    growth = large_seconds / large / (small_seconds / small)
    mark = f"  <- {growth:.1f} times as long for each {unit}" if growth > 1.5 else ""
    print(f"{name}, {unit}s: {'; '.join(cells)}{mark}", flush=True)


def time_requests(folder, is_wanted):
    options = ["-c", "131072", "--max-sequences", "256"]
    with serve(folder, write_model(folder / "model"), *options, "--threads", "2", workers=1) as cluster:
        for name, unit, sizes, requests in filter(lambda job: is_wanted(job[0]), jobs()):
            seconds_for(cluster, requests(sizes[0]))
            take_peak_megabytes(cluster)
            report(name, unit, [(n, seconds_for(cluster, requests(n)), take_peak_megabytes(cluster)) for n in sizes])


def time_stages(folder):
    model = subprocess.check_output([BUILD / "write_tiny_model", folder, "16", "1"], text=True).strip()
    starts, answers = [], []
    for stages in 1, 2, 4, 16:
        start = time.perf_counter()
        with serve(folder, model, workers=stages) as cluster:
            starts.append((stages, time.perf_counter() - start, take_peak_megabytes(cluster)))
            seconds = seconds_for(cluster, [generation("completions", 200)])
            answers.append((stages, seconds, take_peak_megabytes(cluster)))
    report("start 16 layers", "stage", starts)
    report("200 tokens from 16 layers", "stage", answers)


def main():
    def is_wanted(name):
        return not sys.argv[1:] or any(word in name for word in sys.argv[1:])

    with tempfile.TemporaryDirectory() as folder:
        time_requests(Path(folder), is_wanted)
        if is_wanted("stages"):
            time_stages(Path(folder))


if __name__ == "__main__":
    main()
