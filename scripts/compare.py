"""Times Caravan and other engines on one model, in one run and with the same threads.

It prints their ratios, or with --targets, whether each of Caravan's speed targets is met. See docs/performance.md.
Example: scripts/compare -m model.gguf -t 16 'llama=~/llama.cpp/build/bin/llama-bench -fa 1'
"""

import argparse
import os
import shlex
import shutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

from engines import RunError, Test, time_llama_bench, tolerating_failure
from targets import HEADINGS, PEER_NAMES, ROWS, Bench, Row, figure, judge, one

AMX_THREADS = 16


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


def parse_rows(text: str) -> list[Row]:
    def chosen(word: str) -> list[Row]:
        if rows := [row for row in ROWS if word in ("all", row.name, row.name.partition(".")[0])]:
            return rows
        raise argparse.ArgumentTypeError(f"no row is named '{word}'; there are {', '.join(row.name for row in ROWS)}")

    return list(dict.fromkeys(row for word in text.split(",") for row in chosen(word.strip())))


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def parse_counts(text: str) -> list[int]:
    return [0 if word == "0" else parse_count(word) for word in text.split(",")]


def print_table(table: list[list[str]], numbers: range) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = (cell.rjust(widths[i]) if i in numbers else cell.ljust(widths[i]) for i, cell in enumerate(row))
        print("  ".join(cells).rstrip(), flush=True)


def print_title(bench: Bench) -> None:
    """The machine's limits were measured before each test, so their range shows how steady it was."""
    reports = [report for report in bench.reports.values() if report["machine"]["threads"] == bench.threads]
    print(f"{bench.model.name}, tokens a second on {bench.threads} thread(s)")
    if not reports:
        return

    def spread(key: str) -> str:
        values = sorted(report["machine"][key] / 1e9 for report in reports)
        return " to ".join(dict.fromkeys(f"{value:.0f}" for value in (values[0], values[-1])))

    limits = f"{spread('read_bytes_per_second')} GB/s, {spread('int8_operations_per_second')} int8 GOP/s"
    print(f"this machine, with {reports[0]['machine']['isa']}: {limits}")


def show_ratios(bench: Bench, tests: list[Test]) -> None:
    table = [["test", "caravan", "of limit", *(column for name in bench.peers for column in (name, "ratio"))]]
    for test in tests:
        result = bench.report(one(bench), test)["results"][0]
        ours = result["tokens_per_second"]
        table.append([str(test), figure(ours), f"{result['limit']['share']:.0%}"])
        for command in bench.peers.values():
            theirs = None
            with tolerating_failure():
                theirs = time_llama_bench(command, bench.model, bench.threads, test, bench.repetitions)
            table[-1] += [figure(theirs), f"{ours / theirs:.2f}x" if theirs else "-"]
    print_title(bench)
    print_table(table, numbers=range(1, len(table[0])))


def show_targets(bench: Bench, rows: list[Row]) -> bool:
    """Prints each row's verdict, and goes on after a row that fails to run. Returns False if one did."""
    table, complete = [HEADINGS], True
    for row in rows:
        try:
            table.append(judge(row, bench))
        except RunError as error:
            print(error, file=sys.stderr)
            table.append([row.name, str(bench.shortened(row.test)), "-", "-", "-", "FAILED", "", ""])
            complete = False
        print("=>", *table[-1], sep="  ", file=sys.stderr)
    print_title(bench)
    print_table(table, numbers=range(2, 5))
    return complete


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("compare", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("peers", nargs="*", type=parse_peer, help="[NAME=]PATH of a llama-bench, with its own flags")
    add("-m", "--model", type=Path, help="a GGUF file, or a folder of them to time in turn")
    add("-t", "--threads", type=parse_count, default=len(os.sched_getaffinity(0)), help="default: every CPU")
    add("-r", type=parse_count, default=5, metavar="N", help="repetitions (default: 5)")
    built = Path(__file__).resolve().parents[1] / "build/release/caravan"
    add("--caravan", default=str(built), help="default: what scripts/build makes")

    add = parser.add_argument_group("ratios").add_argument
    add("-p", type=parse_counts, metavar="N,...", help="prompt lengths (default: 512)")
    add("-n", type=parse_counts, metavar="N,...", help="numbers of new tokens (default: 128)")
    add("-d", type=parse_counts, metavar="N,...", help="depths (default: 0)")

    add = parser.add_argument_group("targets", f"Their peers are named {', '.join(PEER_NAMES)}.").add_argument
    add("--targets", type=parse_rows, metavar="ROW,...", help="all, or rows such as one.decode, or sections: one,group")
    add("--amx-model", type=Path, metavar="MODEL", help=f"the model for the amx rows, on {AMX_THREADS} threads")
    add("--shorten", type=parse_count, metavar="N", help="divide the numbers of tokens by N, for a trial")

    arguments = parser.parse_intermixed_args()
    names = [peer.name for peer in arguments.peers if peer.name]
    if not shutil.which(arguments.caravan):
        parser.error(f"{arguments.caravan} is not a program; run scripts/build, or give --caravan")
    if not (arguments.model or arguments.amx_model):
        parser.error("give a model with -m")
    for path in filter(None, [arguments.model, arguments.amx_model]):
        if not any(map(Path.is_file, models_in(path))):
            parser.error(f"{path} is neither a file nor a folder of GGUF files")
    if len(set(names)) < len(names):
        parser.error("two peers have the same name")
    if arguments.p == arguments.n == [0]:
        parser.error("-p and -n are both 0, which leaves nothing to time")
    if not arguments.targets and (arguments.amx_model or arguments.shorten):
        parser.error("--amx-model and --shorten need --targets")
    if arguments.targets and (arguments.p or arguments.n or arguments.d):
        parser.error("each target has its own test; leave out -p, -n and -d, or use --shorten")
    if arguments.targets and any(peer.name not in PEER_NAMES for peer in arguments.peers):
        parser.error(f"with --targets, write each peer as NAME=PATH, where NAME is one of {', '.join(PEER_NAMES)}")
    return arguments


def models_in(path: Path) -> list[Path]:
    return sorted(path.glob("*.gguf")) if path.is_dir() else [path]


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the peers' servers are stopped too
    arguments = parse_arguments()
    peers = {peer.name or f"peer {number}": peer.command for number, peer in enumerate(arguments.peers, 1)}

    def benches(path: Path, threads: int) -> list[Bench]:
        shorten = arguments.shorten or 1
        return [Bench(arguments.caravan, model, threads, peers, arguments.r, shorten) for model in models_in(path)]

    if not arguments.targets:
        tests = []
        for depth in arguments.d or [0]:
            tests += [Test(prompt=tokens, depth=depth) for tokens in arguments.p or [512] if tokens]
            tests += [Test(new=tokens, depth=depth) for tokens in arguments.n or [128] if tokens]
        for bench in benches(arguments.model, arguments.threads):
            show_ratios(bench, tests)
        return

    complete = []
    sections = [
        (False, "-m", arguments.model, arguments.threads),
        (True, "--amx-model", arguments.amx_model, AMX_THREADS),
    ]
    for large, flag, path, threads in sections:
        rows = [row for row in arguments.targets if row.large == large]
        if rows and path:
            complete += [show_targets(bench, rows) for bench in benches(path, threads)]
        elif rows:
            print(f"not run, without {flag}: {', '.join(row.name for row in rows)}")
    if not all(complete):
        sys.exit("compare: Caravan failed in some rows")


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
