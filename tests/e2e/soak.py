"""soak.py [--seconds N] [--streams N]: holds many streams on a tiny model, and watches the coordinator's memory.

The streams take turns at the four APIs, and some clients hang up early. It fails on any error, or if memory grows.
"""

import argparse
import asyncio
import collections
import json
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from conftest import BUILD, TIMEOUT, serve, wait_until

LAST_EVENTS = {
    "/v1/completions": b"data: [DONE]",
    "/v1/chat/completions": b"data: [DONE]",
    "/v1/responses": b"event: response.incomplete",
    "/v1/messages": b"event: message_stop",
}
ALLOWED_GROWTH_BYTES = 2 << 20


def request_body(route, rng):
    text = f"request {rng.getrandbits(32)}"
    tokens = rng.randint(8, 48)
    body = {"stream": True, "ignore_eos": True}
    if route == "/v1/responses":
        return body | {"input": text, "max_output_tokens": tokens}
    prompt = {"prompt": text} if route == "/v1/completions" else {"messages": [{"role": "user", "content": text}]}
    return body | prompt | {"max_tokens": tokens}


async def stream(address, route, rng):
    body = json.dumps(request_body(route, rng)).encode()
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    try:
        writer.write(f"POST {route} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        if rng.random() < 0.1:
            await asyncio.sleep(rng.random())
            return "hung up"
        events = await reader.readuntil(b"\r\n0\r\n\r\n")
        assert LAST_EVENTS[route] in events and b'"error":{' not in events, events
        return "finished"
    finally:
        writer.close()


async def hold_streams(cluster, streams, seconds):
    """Gives the count of each outcome, and the coordinator's resident bytes every second."""
    outcomes = collections.Counter()
    resident = []
    end = time.monotonic() + seconds

    async def client(rng):
        while time.monotonic() < end:
            request = stream(urlsplit(cluster.url), rng.choice(list(LAST_EVENTS)), rng)
            outcome = await asyncio.wait_for(request, TIMEOUT)
            outcomes[outcome] += 1

    async def watch():
        while time.monotonic() < end:
            status = Path(f"/proc/{cluster.process.pid}/status").read_text()
            resident.append(int(status.split("VmRSS:")[1].split()[0]) << 10)
            await asyncio.sleep(1)

    await asyncio.gather(watch(), *(client(random.Random(seed)) for seed in range(streams)))
    return outcomes, resident


def soak(folder, model, streams, seconds):
    options = ["-c", "256", "--max-sequences", str(streams), "--cache-tokens", str(256 * streams)]
    with serve(folder, model, *options, workers=1) as cluster:
        results = asyncio.run(hold_streams(cluster, streams, seconds))
        wait_until(cluster.is_idle)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--streams", type=int, default=256)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = subprocess.check_output([BUILD / "write_tiny_model", folder], text=True).strip()
        outcomes, resident = soak(Path(folder), model, arguments.streams, arguments.seconds)

    fifths = [statistics.median(resident[len(resident) * i // 5 : len(resident) * (i + 1) // 5]) for i in range(5)]
    print(f"{outcomes['finished']} streams finished and {outcomes['hung up']} hung up, without an error")
    print("the coordinator's resident MiB in each fifth of the run:", *(f"{size / 2**20:.1f}" for size in fifths))
    # The prompt cache and the allocator fill up in the first fifth.
    if fifths[-1] - fifths[1] > ALLOWED_GROWTH_BYTES:
        raise SystemExit("its memory grew")


if __name__ == "__main__":
    main()
