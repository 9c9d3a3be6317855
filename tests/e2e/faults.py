"""faults.py [--faults N] [--seed N] [--family NAME] [--members N]: disturbs a cluster of three hosts under 16 streams.

Workers are killed and stopped, hosts are cut off, and the cluster is rescaled in ways that keep each group's shares.
Every stream must equal that of an undisturbed run, and no process, page or descriptor may be left over. Needs root.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import signal
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conftest import FAMILIES, TIMEOUT, chat_model, serve_file, wait_until
from hosts import network

STREAMS = 16
NOTICED_SECONDS = 10  # within which a worker that hangs or is cut off is given up


def stream_tokens(url, seed, new_tokens):
    rng = random.Random(seed)
    body = {
        "prompt": [rng.randrange(256) for _ in range(rng.randint(1, 150))],
        "max_tokens": new_tokens,
        "temperature": seed % 3 / 2,
        "repetition_penalty": 1 + seed % 2 / 10,
        "seed": seed,
        **dict.fromkeys(["stream", "ignore_eos", "return_token_ids"], True),
    }
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{url}/v1/completions", json.dumps(body).encode(), TIMEOUT) as reply:
        events = [json.loads(line[5:]) for line in reply if line.startswith(b"data: {")]
    assert all("choices" in event for event in events), events[-1]
    return [token for event in events for choice in event["choices"] for token in choice["token_ids"]]


class Troublemaker:
    """Each fault is over, though the cluster may not have recovered, when its method returns."""

    def __init__(self, cluster, hosts, members, seed):
        self.cluster, self.hosts, self.members = cluster, hosts, members
        self.rng = random.Random(seed)
        self.groups = {host.name: 1 for host in hosts}

    def victim(self):
        return self.rng.choice(wait_until(lambda: [pid for host in self.hosts for pid in host.caravans("worker")]))

    def signal(self, pid, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    def kill(self):
        self.signal(self.victim(), signal.SIGKILL)

    def stop(self, seconds):
        pid = self.victim()
        self.signal(pid, signal.SIGSTOP)
        time.sleep(seconds)
        self.signal(pid, signal.SIGCONT)

    def cut(self, seconds):
        host = self.rng.choice(self.hosts)
        host.cut()
        time.sleep(seconds)
        host.mend()

    def short_stop(self):
        self.stop(self.rng.random())

    def long_stop(self):
        self.stop(NOTICED_SECONDS + self.rng.uniform(-3, 1))

    def short_cut(self):
        self.cut(self.rng.random())

    def long_cut(self):
        self.cut(NOTICED_SECONDS + self.rng.uniform(-3, 3))

    def rescale(self):
        """To at most 4 stages, since a model has few layers, and at least 2."""
        options = [
            (name, count)
            for name, now in self.groups.items()
            for count in range(3)
            if count != now and 2 <= sum(self.groups.values()) - now + count <= 4
        ]
        self.resize(*self.rng.choice(options))

    def resize(self, name, groups):
        self.settle()
        self.cluster.output(*(["scale", f"{name}={groups * self.members}"] if groups else ["drain", name]))
        self.groups[name] = groups

    def settle(self):
        """Waits until the cluster serves on every worker that it should have."""

        def is_whole():
            status = self.cluster.status()
            running = sorted(pid for host in self.hosts for pid in host.caravans("worker"))
            return (
                status["state"] == "ready"
                and sorted(worker["pid"] or 0 for worker in status["workers"]) == running
                and len(running) == sum(self.groups.values()) * self.members
            )

        wait_until(is_whole)

    def await_progress(self):
        goal = self.cluster.status()["tokens"]["generated"] + self.rng.randint(1, 10 * STREAMS)
        wait_until(lambda: self.cluster.status()["tokens"]["generated"] >= goal)


FAULTS = {"kill": 36, "short_stop": 14, "long_stop": 6, "short_cut": 14, "long_cut": 6, "rescale": 24}


def holdings(cluster, hosts):
    """What could leak."""
    status = cluster.status()
    pids = [cluster.process.pid, *(worker["pid"] for worker in status["workers"])]
    return {
        "pages in use": status["cache_tokens"] // status["page_tokens"] - status["free_pages"],
        "children of up": len(cluster.children()),
        **{f"processes on {host.name}": len(host.processes()) for host in hosts},
        **{f"descriptors of process {i}": len(os.listdir(f"/proc/{pid}/fd")) for i, pid in enumerate(pids)},
    }


def expect_no_more_than(before, cluster, hosts):
    deadline = time.monotonic() + 6 * NOTICED_SECONDS  # for dead connections to time out
    while True:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            grown = {key: (before[key], now) for key, now in holdings(cluster, hosts).items() if now > before[key]}
            if not grown:
                return
            assert time.monotonic() < deadline, grown
        time.sleep(0.2)


def disturb(cluster, hosts, members, faults, seed, new_tokens):
    """Gives the number of streams that were compared."""
    over = threading.Event()

    def keep_streaming(number):
        for count in range(1, 1_000_000):
            assert stream_tokens(cluster.url, number, new_tokens) == expected[number], f"stream {number} differs"
            if over.is_set():
                return count

    with ThreadPoolExecutor(STREAMS) as pool:
        expected = list(pool.map(lambda number: stream_tokens(cluster.url, number, new_tokens), range(STREAMS)))
        assert all(len(tokens) == new_tokens for tokens in expected)
        before = holdings(cluster, hosts)
        troublemaker = Troublemaker(cluster, hosts, members, seed)
        streams = [pool.submit(keep_streaming, number) for number in range(STREAMS)]
        try:
            for number, fault in enumerate(faults):
                if any(stream.done() for stream in streams):
                    break
                if troublemaker.rng.random() < 0.8:  # the others strike a cluster that is still recovering
                    troublemaker.await_progress()
                print(f"{time.strftime('%T')} fault {number}: {fault}", flush=True)
                getattr(troublemaker, fault)()
        finally:
            over.set()
        compared = sum(stream.result() for stream in streams)

    for name in sorted(troublemaker.groups, key=lambda name: troublemaker.groups[name] != 2):
        if troublemaker.groups[name] != 1:
            troublemaker.resize(name, 1)
    troublemaker.settle()
    expect_no_more_than(before, cluster, hosts)
    return compared


def soak(folder, family, members, faults, seed, new_tokens=256):
    config = {
        "model": chat_model(family, folder),
        "context": 512,
        "cache_tokens": 512 * STREAMS,
        "max_sequences": STREAMS,
        "chunk_tokens": 64,
        "workers_per_stage": members,
        "prefix_cache": False,
    }
    with network(folder / "network", 3) as net:
        config["nodes"] = [{"host": host.name, "memory": "4GB", "workers": members, "threads": 1} for host in net.hosts]
        with serve_file(folder, config, env=net.env) as cluster:
            compared = disturb(cluster, net.hosts, members, faults, seed, new_tokens)
        wait_until(lambda: not any(host.caravans() for host in net.hosts))
    return compared


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--family", choices=FAMILIES, default=FAMILIES[0])
    parser.add_argument("--members", type=int, default=1, help="workers in each stage")
    arguments = parser.parse_args()
    faults = random.Random(arguments.seed).choices(list(FAULTS), list(FAULTS.values()), k=arguments.faults)
    folder = Path(tempfile.mkdtemp(prefix="caravan-faults-"))
    print(f"the cluster's log is {folder}/up.log")
    compared = soak(folder, arguments.family, arguments.members, faults, arguments.seed)
    counts = ", ".join(f"{count} {fault}" for fault, count in collections.Counter(faults).most_common())
    print(f"{compared} streams were the same through {len(faults)} faults ({counts}), and nothing leaked")


if __name__ == "__main__":
    main()
