"""Times one test on Caravan, or on another engine through that engine's own programs."""

import contextlib
import json
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

LOOPBACK = "127.0.0.1"
SERVER_START_SECONDS = 60
PEER_CONTEXT_STEP = 256  # llama.cpp rounds each sequence's context up to this


class RunError(Exception):
    pass


@contextlib.contextmanager
def tolerating_failure() -> Iterator[None]:
    """Shows a failed run and goes on: not every peer reads every format, and the other figures are still wanted."""
    try:
        yield
    except RunError as error:
        print(error, file=sys.stderr)


@dataclass(frozen=True)
class Test:
    """Either `prompt` or `new` is 0."""

    prompt: int = 0
    new: int = 0
    depth: int = 0
    streams: int = 1

    def __str__(self) -> str:
        name = f"pp{self.prompt}" if self.prompt else f"tg{self.new}"
        return name + (f" @ d{self.depth}" if self.depth else "") + (f" x{self.streams}" if self.streams > 1 else "")


@dataclass(frozen=True)
class Layout:
    """Caravan's workers on this machine."""

    threads: int  # of each
    workers: int = 1
    group: bool = False
    nodes: bool = False  # each worker is a node of its own, so a group exchanges over TCP
    delay_milliseconds: float = 0

    def cluster(self, model: Path) -> dict[str, Any]:
        count, workers = (self.workers, 1) if self.nodes else (1, self.workers)
        node = {"workers": workers, "threads": self.threads, "device": "cpu"}
        nodes = [{"name": f"node{i}", **node} for i in range(count)]
        return {"model": str(model.resolve()), "workers_per_stage": self.workers if self.group else 1, "nodes": nodes}


def run(command: list[str]) -> str:
    print(shlex.join(command), file=sys.stderr)
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise RunError(f"{result.stderr[-2000:]}compare: {command[0]} failed with status {result.returncode}")
    return result.stdout


def parse(text: str, program: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise RunError(f"compare: the output of {program} is not JSON: {error}") from error


def time_caravan(program: str, model: Path, layout: Layout, test: Test, repetitions: int) -> Any:
    """Returns the report of `caravan bench`, with the test as its only result."""
    flags = f"-p {test.prompt} -n {test.new} -d {test.depth} -s {test.streams} -r {repetitions} --json"
    with_delay = [sys.executable, str(Path(__file__).with_name("slow_links.py")), str(layout.delay_milliseconds)]
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", encoding="utf-8") as file:
        json.dump(layout.cluster(model), file, ensure_ascii=False)
        file.flush()
        command = [*(with_delay if layout.delay_milliseconds else []), program, "bench", file.name, *flags.split()]
        return parse(run(command), program)


def time_llama_bench(command: list[str], model: Path, threads: int, test: Test, repetitions: int) -> float:
    """A peer that is given lists of settings, such as `-fa 0,1`, is scored by its best result."""
    program, *own_flags = command
    flags = f"-p {test.prompt} -n {test.new}" + (f" -d {test.depth}" if test.depth else "")
    # ik_llama.cpp has no depths, but it can time the decoding that follows a prompt.
    if test.depth and test.new and "-gp " in subprocess.run([program, "--help"], capture_output=True, text=True).stdout:
        flags = f"-p 0 -n 0 -gp {test.depth},{test.new}"
    flags += f" -r {repetitions} -t {threads} -o json"
    rows = parse(run([program, "-m", str(model), *flags.split(), *own_flags]), program)
    if not (rates := [float(row["avg_ts"]) for row in rows if row["n_gen"] == test.new]):
        raise RunError(f"compare: {program} has no figure for {test}")
    return max(rates)


def time_batched_bench(command: list[str], model: Path, threads: int, test: Test, repetitions: int) -> float:
    program, *own_flags = command
    context = test.streams * PEER_CONTEXT_STEP * (test.new // PEER_CONTEXT_STEP + 1)
    runs = ",".join([str(test.streams)] * repetitions)
    flags = f"-c {context} -npp 1 -ntg {test.new} -npl {runs} -t {threads} -tb {threads} --output-format jsonl"
    lines = run([program, "-m", str(model), *flags.split(), *own_flags]).splitlines()
    if not (rates := [float(parse(line, program)["speed_tg"]) for line in lines if line.startswith("{")]):
        raise RunError(f"compare: {program} has no figure for {test}")
    return fmean(rates)


@contextlib.contextmanager
def rpc_server(command: list[str], threads: int) -> Iterator[str]:
    """One of llama.cpp's RPC servers, on loopback because it has no authentication. Yields its address."""
    with socket.create_server((LOOPBACK, 0)) as unused:
        port = unused.getsockname()[1]
    command = [*command, "-t", str(threads), "-H", LOOPBACK, "-p", str(port)]
    print(shlex.join(command), file=sys.stderr)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + SERVER_START_SECONDS
            while not is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RunError(f"compare: {command[0]} does not listen on port {port}")
                time.sleep(0.05)
            yield f"{LOOPBACK}:{port}"
        finally:
            server.kill()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
