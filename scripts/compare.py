"""Times Caravan and other engines on one model, in one run and with the same threads, and prints the ratios.

Example: scripts/compare -m model.gguf -t 16 'llama=~/llama.cpp/build/bin/llama-bench -fa 1'
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Peer:
    name: str
    command: list[str]


def parse_peer(text: str) -> Peer:
    name, _, command = text.partition("=")
    if not command or not name.replace("-", "").replace("_", "").replace(".", "").isalnum():
        name, command = "", text
    words = [command] if os.path.isfile(command) else shlex.split(command)
    if not words or not (program := shutil.which(os.path.expanduser(words[0]))):
        raise argparse.ArgumentTypeError(f"'{command}' does not begin with a program; give a llama-bench's path")
    return Peer(name, [program, *words[1:]])


class RunError(Exception):
    pass


def run_for_json(command: list[str]) -> Any:
    print(shlex.join(command), file=sys.stderr)
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise RunError(f"{result.stderr[-2000:]}compare: {command[0]} failed with status {result.returncode}")
    try:
        return json.loads(result.stdout)
    except json.JSONDecodeError as error:
        raise RunError(f"compare: the output of {command[0]} is not JSON: {error}") from error


def test_name(row: dict[str, Any]) -> str:
    """As `caravan bench` names the test in a row of llama-bench's output."""
    name = f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"
    return f"{name} @ d{row['n_depth']}" if row.get("n_depth") else name


def best_rates(rows: list[dict[str, Any]]) -> dict[str, float]:
    """A peer that was given lists of settings, such as `-fa 0,1`, counts with its best for each test."""
    return {test_name(row): row["avg_ts"] for row in sorted(rows, key=lambda row: float(row["avg_ts"]))}


def print_table(report: dict[str, Any], peers: dict[str, dict[str, float]]) -> None:
    table = [["test", "caravan", "of limit", *(column for name in peers for column in (name, "ratio"))]]
    for result in report["results"]:
        ours = result["tokens_per_second"]
        table.append([result["test"], f"{ours:.1f}", f"{result['limit']['share']:.0%}"])
        for rates in peers.values():
            theirs = rates.get(result["test"])
            table[-1] += [f"{theirs:.1f}", f"{ours / theirs:.2f}x"] if theirs else ["-", "-"]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print(f"{report['model']}, tokens a second on {report['machine']['threads']} thread(s)")
    for row in table:
        cells = (cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True))
        print(row[0].ljust(widths[0]), *cells, sep="  ")


def compare(model: Path, arguments: argparse.Namespace) -> None:
    shared = ["-m", str(model), "-p", arguments.p, "-n", arguments.n, "-r", arguments.r]
    shared += ["-d", arguments.d] if arguments.d else []
    threads = str(arguments.threads)
    report = run_for_json([arguments.caravan, "bench", *shared, "--workers", "1", "--threads", threads, "--json"])
    peers = {}
    for number, peer in enumerate(arguments.peers, 1):
        try:
            rows = run_for_json([peer.command[0], *shared, "-t", threads, "-o", "json", *peer.command[1:]])
        except RunError as error:  # not every peer reads every format
            print(error, file=sys.stderr)
            rows = []
        peers[peer.name or f"peer {number}"] = best_rates(rows)
    print_table(report, peers)


def main() -> None:
    parser = argparse.ArgumentParser("compare", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peers", nargs="+", type=parse_peer, help="[NAME=]PATH of a llama-bench, with its own flags")
    parser.add_argument("-m", "--model", required=True, help="a GGUF file, or a folder of them to time in turn")
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: every CPU")
    parser.add_argument("-p", default="512", metavar="N,...", help="prompt lengths (default: 512)")
    parser.add_argument("-n", default="128", metavar="N,...", help="numbers of new tokens (default: 128)")
    parser.add_argument("-d", metavar="N,...", help="depths, for peers that have this flag")
    parser.add_argument("-r", default="5", metavar="N", help="repetitions (default: 5)")
    built = Path(__file__).resolve().parents[1] / "build/release/caravan"
    parser.add_argument("--caravan", default=str(built), help="default: what scripts/build makes")
    arguments = parser.parse_args()
    if not shutil.which(arguments.caravan):
        parser.error(f"{arguments.caravan} is not a program; run scripts/build, or give --caravan")

    path = Path(arguments.model)
    for model in sorted(path.glob("*.gguf")) if path.is_dir() else [path]:
        try:
            compare(model, arguments)
        except RunError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
