#!/usr/bin/env python3
"""Times speculation or the prompt cache through `caravan up`. Further arguments go to that command."""

import argparse
import contextlib
import json
import random
import re
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PASSAGE = (
    "The caravan left the oasis before dawn, while the sand was still cold. Forty camels carried salt, and six carried "
    "water for the nine days to the next well. The guide walked ahead and steered by the stars, and later by the shape "
    "of the dunes, which the wind always builds the same way. Nobody stopped to eat: a boy ran along the line with a "
    "kettle and a brazier, and handed up glasses of tea. At night the loads were set in a ring, the camels were "
    "hobbled, and the men slept for five hours before the caravan moved on toward the market at the edge of the desert."
)
EDITED = PASSAGE.replace("camels", "horses")
TASKS = {
    "repeat": f"Text:\n{PASSAGE}\n\nThe same text again:\nThe caravan left",
    "edit": f"Text:\n{PASSAGE}\n\nThe same text with horses in place of camels:\n{EDITED[:85]}",
    "write": "A list of unusual facts about many different things:\n",
}


@contextlib.contextmanager
def serve(command: list[str]) -> Iterator[str]:
    with tempfile.NamedTemporaryFile("w") as log:
        process = subprocess.Popen([*command, "--port", "0"], stderr=log)
        try:
            while not (ready := re.search(r"ready at (http://\S+) ", text := Path(log.name).read_text())):
                if process.poll() is not None:
                    raise SystemExit(text)
                time.sleep(0.05)
            yield ready[1]
        finally:
            process.terminate()
            process.wait()


def complete(url: str, **body: Any) -> tuple[float, dict[str, Any]]:
    data = json.dumps({"model": "any", "seed": 1, "ignore_eos": True, "return_token_ids": True} | body).encode()
    request = urllib.request.Request(f"{url}/v1/completions", data, {"Content-Type": "application/json"})
    start = time.monotonic()
    with DIRECT.open(request) as response:
        reply = json.load(response)
    return time.monotonic() - start, reply


def time_speculation(command: list[str], rounds: int, tokens: int) -> None:
    with serve(command) as url:
        for task, temperature in [("repeat", 0), ("repeat", 0.6), ("edit", 0), ("edit", 0.6), ("write", 1)]:
            body = {"prompt": TASKS[task], "temperature": temperature}
            complete(url, **body, max_tokens=1)  # so that the prompt is cached, and decoding alone is timed
            seconds: dict[bool, list[float]] = {False: [], True: []}
            outputs = set()
            for speculation in [False, True] * rounds:
                elapsed, reply = complete(url, **body, max_tokens=tokens, speculation=speculation)
                seconds[speculation].append(elapsed)
                outputs.add(tuple(reply["choices"][0]["token_ids"]))
            if len(outputs) != 1:
                raise SystemExit(f"{task}: speculation changed the output")
            plain, drafted = (tokens / statistics.median(times) for times in seconds.values())
            print(f"{task} at {temperature}: {plain:.0f} -> {drafted:.0f} tokens/s, {drafted / plain:.2f}x", flush=True)


def time_cache(command: list[str], tokens: int) -> None:
    def answer(name: str, url: str, prompt: list[int]) -> None:
        elapsed, reply = complete(url, prompt=prompt, max_tokens=1)
        cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        print(f"{name}: {elapsed:.2f} s, {cached} of {len(prompt)} tokens cached", flush=True)

    text = random.Random(1).choices(range(256), k=tokens + 64)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        with serve([*command, "--cache-dir", folder]) as url:
            answer("cold", url, text[:tokens])
            with DIRECT.open(f"{url}/metrics") as response:
                busy = re.findall(r"^caravan_worker_busy_seconds_total\S* (\S+)", response.read().decode(), re.M)
            print("workers busy for", ", ".join(f"{float(seconds):.2f} s" for seconds in busy), flush=True)
            answer("again, with 32 more", url, text[: tokens + 32])
        with serve([*command, "--cache-dir", folder]) as url:
            answer("after a restart, with 32 others", url, text[:tokens] + text[-32:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("what", choices=["speculation", "cache"])
    parser.add_argument("--caravan", default="build/release/caravan")
    parser.add_argument("--tokens", type=int, help="to generate (default 120), or in the prompt (default 4096)")
    parser.add_argument("--rounds", type=int, default=3)
    options, rest = parser.parse_known_args()
    command = [options.caravan, "up", *rest]
    if options.what == "speculation":
        time_speculation(command, options.rounds, options.tokens or 120)
    else:
        time_cache(command, options.tokens or 4096)


if __name__ == "__main__":
    main()
