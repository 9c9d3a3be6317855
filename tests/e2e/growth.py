"""growth.py [WORD...]: times what users call at growing sizes. With words, only the jobs whose names contain one.

The models are miniatures, so that what surrounds the arithmetic shows. One has Kimi K2.6's whole vocabulary and chat
format, and the others have 512 tokens. A job is marked if its CPU time grows faster than it does, which
attention makes it do for long prompts and replies.
"""

import ctypes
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
from typing import NamedTuple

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
NOTE = {"type": "object", "properties": {"id": {"type": "integer"}, "text": {"type": "string", "maxLength": 20}}}
SCHEMAS = {
    "one schema": lambda: {"type": "array", "items": NOTE, "minItems": 100},
    # Each token leads to a state of which no mask is known.
    "new patterns": lambda: {"type": "string", "pattern": "^[a-z].*[a-z]$", "minLength": RNG.randrange(200, 2000)},
}


def ids(count, vocabulary=160_000):
    return RNG.choices(range(vocabulary), k=count)


def messages(count):
    return [{"role": ("user", "assistant")[i % 2], "content": f"This is turn {i}."} for i in range(count + 1)]


def tools(count):
    schema = {"type": "object", "properties": {"path": {"type": "string"}, "lines": {"type": "integer"}}}
    return [{"type": "function", "function": {"name": f"tool_{i}", "parameters": schema}} for i in range(count)]


def generation(route, count, **fields):
    plain = {"temperature": 0, "ignore_eos": True, "speculation": False}
    return f"/v1/{route}", plain | ROUTES[route](count) | fields


def constrained(schema):
    response_format = {"type": "json_schema", "json_schema": {"schema": schema}}
    return generation("chat/completions", 16, temperature=1, thinking=False, response_format=response_format)


def vocabulary_jobs():
    """Each is a name, a unit, sizes, and a function from a size to the requests that are sent at once."""
    for name, text in TEXTS.items():
        yield f"tokenize {name}", "byte", [10**5, 10**6], lambda n, text=text: [("/tokenize", {"prompt": text(n)})]
    yield "detokenize", "token", [10**4, 10**5], lambda n: [("/detokenize", {"tokens": ids(n)})]
    yield "template", "message", [100, 1000, 10_000], lambda n: [("/tokenize", {"messages": messages(n)})]
    yield "template", "tool", [50, 500], lambda n: [("/tokenize", {"messages": QUESTION, "tools": tools(n)})]
    for name, fields in SAMPLERS.items():
        yield f"sample {name}", "token", [20, 200], lambda n, fields=fields: [generation("completions", n, **fields)]
    yield "score", "token", [200, 2000], lambda n: [generation("completions", 0, prompt=ids(n), echo=True, logprobs=5)]
    for name, schema in SCHEMAS.items():
        yield f"16 tokens of {name}", "stream", [1, 8, 64], lambda n, new=schema: [constrained(new()) for _ in range(n)]


def serving_jobs():
    for route in ROUTES:
        for stream in False, True:
            request = functools.partial(generation, route, stream=stream)
            yield f"{route}{', streamed' * stream}", "token", [1, 200, 2000], lambda n, request=request: [request(n)]
    listed = functools.partial(generation, "chat/completions", logprobs=True, top_logprobs=20)
    yield "chat with 20 logprobs", "token", [200, 2000], lambda n: [listed(n)]
    yield "choices of 64 tokens", "choice", [1, 16, 128], lambda n: [generation("completions", 64, n=n)]
    yield "streams of 64 tokens", "stream", [1, 16, 256], lambda n: [generation("completions", 64, stream=True)] * n
    yield "prompt", "token", [1, 1000, 10**4, 10**5], lambda n: [generation("completions", 1, prompt=ids(n, 500))]


class Cost(NamedTuple):
    """In seconds."""

    elapsed: float
    coordinator: float
    workers: float


def cpu_seconds(pid):
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def cost_since(cluster, start):
    now = time.perf_counter(), cpu_seconds(cluster.process.pid), sum(map(cpu_seconds, cluster.children()))
    return Cost(*(later - earlier for earlier, later in zip(start, now, strict=True)))


def cost_of(cluster, requests):
    def send(request):
        with post(cluster, *request) as response:
            reply = response.read()
            assert response.status == 200, reply

    encoded = [(route, json.dumps(body)) for route, body in requests]
    with ThreadPoolExecutor(len(requests)) as pool:
        start = cost_since(cluster, Cost(0, 0, 0))
        list(pool.map(send, encoded))
        return cost_since(cluster, start)


def take_peak_megabytes(cluster):
    process = Path(f"/proc/{cluster.process.pid}")
    peak = int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1])
    (process / "clear_refs").write_text("5")
    return peak / 1000


def report(name, unit, figures):
    """`figures` are sizes, each with its cost and the coordinator's peak memory."""
    before = None
    for size, cost, megabytes in figures:
        each = (cost.coordinator + cost.workers) / size
        mark = f"  <- {each / before:.1f} times as much for each {unit}" if before and each > 1.5 * before else ""
        times = "".join(f"{seconds * 1000:13,.1f}" for seconds in cost)
        print(f"{name:28}{size:10,} {unit + 's':9}{times}{megabytes:9.0f}{mark}", flush=True)
        before = each


def time_jobs(folder, model, jobs):
    with serve(folder, model, "-c", "131072", "--max-sequences", "256", workers=1) as cluster:
        for name, unit, sizes, requests in jobs:
            cost_of(cluster, requests(sizes[0]))
            take_peak_megabytes(cluster)
            report(name, unit, ((n, cost_of(cluster, requests(n)), take_peak_megabytes(cluster)) for n in sizes))


def tiny_model(folder, layers):
    return subprocess.check_output([BUILD / "write_tiny_model", folder, str(layers), "1", "131072"], text=True).strip()


def time_stages(folder):
    model = tiny_model(folder, layers=16)
    starts, answers = [], []
    for stages in 1, 2, 4, 16:
        start = Cost(time.perf_counter(), 0, 0)
        with serve(folder, model, "-c", "4096", workers=stages) as cluster:
            starts.append((stages, cost_since(cluster, start), take_peak_megabytes(cluster)))
            answers.append((stages, cost_of(cluster, [generation("completions", 200)]), take_peak_megabytes(cluster)))
    report("start 16 layers", "stage", starts)
    report("200 tokens from 16 layers", "stage", answers)


def is_wanted(name):
    return not sys.argv[1:] or any(word in name for word in sys.argv[1:])


def main():
    print(f"{'':48}{'Elapsed ms':>13}{'Coordinator':>13}{'Workers':>13}{'Peak MB':>9}")
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path)
        if jobs := [job for job in vocabulary_jobs() if is_wanted(job[0])]:
            time_jobs(folder, write_model(folder / "model"), jobs)
        if jobs := [job for job in serving_jobs() if is_wanted(job[0])]:
            time_jobs(folder, tiny_model(folder, layers=1), jobs)
        if is_wanted("stages"):
            time_stages(folder)


if __name__ == "__main__":
    main()
