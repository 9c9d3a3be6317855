"""Caravan's speed targets on CPUs. Each is a ratio to a peer, to a measured limit or to another layout."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from engines import Layout, Test, rpc_server, time_batched_bench, time_caravan, time_llama_bench, tolerating_failure

PEER_NAMES = ("llama", "ik", "batched", "rpc")
DELAY_MILLISECONDS = 1.0
HOPS = 3  # a token goes from the coordinator through two stages, and back

# A target's candidate speeds, by label. The lowest is the target, and None is one that could not be measured.
Bounds = dict[str, float | None]


@dataclass
class Bench:
    """Measures each figure once, when it is first needed."""

    caravan: str
    model: Path
    threads: int
    peers: dict[str, list[str]]
    repetitions: int
    shorten: int = 1
    reports: dict[tuple[Layout, Test], Any] = field(default_factory=dict)
    rates: dict[tuple[str, Test], float | None] = field(default_factory=dict)

    @property
    def half(self) -> int:
        return max(self.threads // 2, 1)

    def shortened(self, test: Test) -> Test:
        def cut(tokens: int) -> int:
            return tokens and max(tokens // self.shorten, min(tokens, 8))

        return replace(test, prompt=cut(test.prompt), new=cut(test.new), depth=cut(test.depth))

    def report(self, layout: Layout, test: Test) -> Any:
        if (layout, test) not in self.reports:
            report = time_caravan(self.caravan, self.model, layout, self.shortened(test), self.repetitions)
            self.reports[layout, test] = report
        return self.reports[layout, test]

    def ours(self, layout: Layout, test: Test) -> float:
        return float(self.report(layout, test)["results"][0]["tokens_per_second"])

    def peer(self, name: str, test: Test) -> float | None:
        """`rpc` is llama.cpp on two RPC servers. None if a program was not given, or fails."""
        if (name, test) not in self.rates:
            self.rates[name, test] = None
            with tolerating_failure():
                self.rates[name, test] = self.time_peer(name, self.shortened(test))
        return self.rates[name, test]

    def time_peer(self, name: str, test: Test) -> float | None:
        client = "batched" if test.streams > 1 else "llama" if name == "rpc" else name
        if client not in self.peers or (name == "rpc" and name not in self.peers):
            return None
        timer = time_batched_bench if test.streams > 1 else time_llama_bench
        if name != "rpc":
            return timer(self.peers[client], self.model, self.threads, test, self.repetitions)
        with contextlib.ExitStack() as servers:
            addresses = [servers.enter_context(rpc_server(self.peers[name], self.half)) for _ in range(2)]
            command = [*self.peers[client], "--rpc", ",".join(addresses), "-ngl", "999"]
            return timer(command, self.model, self.half, test, self.repetitions)


def one(bench: Bench) -> Layout:
    return Layout(bench.threads)


def half(bench: Bench) -> Layout:
    return Layout(bench.half)


def pipeline(bench: Bench) -> Layout:
    return Layout(bench.half, workers=2)


def shared_group(bench: Bench) -> Layout:
    return replace(pipeline(bench), group=True)


def tcp_group(bench: Bench) -> Layout:
    return replace(shared_group(bench), nodes=True)


def delayed_pipeline(bench: Bench) -> Layout:
    return replace(pipeline(bench), delay_milliseconds=DELAY_MILLISECONDS)


@dataclass
class Trial:
    """One row's test on its layout, and the speeds that it can be compared with."""

    bench: Bench
    layout: Layout
    test: Test

    @property
    def report(self) -> Any:
        return self.bench.report(self.layout, self.test)

    @property
    def limit(self) -> Any:
        return self.report["results"][0]["limit"]

    def of_read_rate(self, share: float) -> Bounds:
        return {f"{share:.0%} of the read rate": share * self.limit["memory"]}

    def of_peak(self, share: float) -> Bounds:
        return {f"{share:.0%} of the int8 peak": share * self.limit["compute"]}

    def of_limit(self, share: float) -> Bounds:
        return {f"{share:.0%} of the limit": share * self.limit["tokens_per_second"]}

    def of_read_then_compute(self, share: float) -> Bounds:
        rate = 1 / (1 / self.limit["memory"] + 1 / self.limit["compute"])
        return {f"{share:.0%} of reading, then computing": share * rate}

    def of_peer(self, times: float, name: str) -> Bounds:
        rate = self.bench.peer(name, self.test)
        return {f"{times:g}x {name}": rate and times * rate}

    def of_faster_peer(self) -> Bounds:
        rates = [rate for name in ("llama", "ik") if (rate := self.bench.peer(name, self.test))]
        return {"the faster peer": max(rates, default=None)}

    def of_ours(self, times: float, layout: Callable[[Bench], Layout], test: Test | None = None) -> Bounds:
        label = f"{times:g}x {layout.__name__}" + (f" with {test.streams} streams" if test else "")
        return {label: times * self.bench.ours(layout(self.bench), test or self.test)}

    def of_pipeline_and_hops(self) -> Bounds:
        seconds = 1 / self.bench.ours(pipeline(self.bench), self.test) + HOPS * DELAY_MILLISECONDS / 1000
        return {f"pipeline and {HOPS} hops": 1 / seconds}


@dataclass(frozen=True)
class Row:
    name: str
    layout: Callable[[Bench], Layout]
    test: Test
    target: Callable[[Trial], Bounds]
    peers: tuple[str, ...] = ()  # to show beside it

    @property
    def large(self) -> bool:
        """Whether it is for the large model on the large machine."""
        return self.name.startswith("amx.")


DECODE = Test(new=128)
DEEP = Test(new=32, depth=8192)
PREFILL = Test(prompt=512)
LONG = Test(prompt=4096)
MANY = Test(new=32, streams=16)
MORE = Test(new=32, streams=32)
BOTH = ("llama", "ik")

ROWS = [
    Row("one.decode", one, DECODE, lambda t: t.of_read_rate(0.9), BOTH),
    Row("one.prefill", one, PREFILL, lambda t: t.of_peer(2, "ik") | t.of_peak(0.75), BOTH),
    Row("one.streams", one, MANY, lambda t: t.of_peer(4, "llama") | t.of_peak(0.6), ("llama",)),
    Row("one.depth", one, DEEP, lambda t: t.of_peer(2, "ik") | t.of_read_then_compute(0.8), ("ik",)),
    Row("lead.decode", one, DECODE, Trial.of_faster_peer, BOTH),
    Row("lead.prefill", one, PREFILL, Trial.of_faster_peer, BOTH),
    Row("pipeline.prefill", pipeline, LONG, lambda t: t.of_ours(1.8, half), ("rpc",)),
    Row("pipeline.decode", pipeline, DECODE, lambda t: t.of_ours(0.97, half), ("rpc",)),
    Row("pipeline.streams16", pipeline, MANY, lambda t: t.of_peer(5, "rpc"), ("rpc",)),
    Row("pipeline.streams32", pipeline, MORE, lambda t: t.of_ours(1.8, half, MANY) | t.of_read_rate(0.85)),
    Row("group.shared", shared_group, DECODE, lambda t: t.of_ours(0.8, one)),
    Row("group.tcp", tcp_group, DECODE, lambda t: t.of_ours(0.7, one)),
    Row("group.rpc", tcp_group, DECODE, lambda t: t.of_peer(2, "rpc"), ("rpc",)),
    Row("delay.prefill", delayed_pipeline, LONG, lambda t: t.of_ours(0.95, pipeline)),
    Row("delay.decode", delayed_pipeline, DECODE, Trial.of_pipeline_and_hops),
    Row("delay.streams", delayed_pipeline, MANY, lambda t: t.of_ours(0.95, pipeline)),
    Row("amx.decode", one, DECODE, lambda t: t.of_limit(0.84), ("ik",)),
    Row("amx.prefill", one, Test(prompt=2048), lambda t: t.of_peer(3, "ik"), ("ik",)),
    Row("amx.streams", one, MANY, lambda t: t.of_limit(0.84)),
]


def verdict(rate: float, bounds: Bounds) -> str:
    """A bound that was not measured can only lower the target, so meeting another is enough."""
    if any(bound is not None and rate >= bound for bound in bounds.values()):
        return "met"
    return "unknown" if None in bounds.values() else "MISSED"


def figure(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1f}"


HEADINGS = ["row", "test", "caravan", "predicted", "target", "verdict", "the target is the least of", "peers"]


def judge(row: Row, bench: Bench) -> list[str]:
    """The row's cells, under HEADINGS."""
    trial = Trial(bench, row.layout(bench), row.test)
    result = trial.report["results"][0]
    bounds = row.target(trial)
    peers = {name: bench.peer(name, row.test) for name in row.peers}
    return [
        row.name,
        str(bench.shortened(row.test)),
        figure(result["tokens_per_second"]),
        figure(result["predicted"]),
        figure(min((bound for bound in bounds.values() if bound is not None), default=None)),
        verdict(result["tokens_per_second"], bounds),
        "; ".join(f"{label} ({figure(bound)})" for label, bound in bounds.items()),
        ", ".join(f"{name} {figure(rate)}" for name, rate in peers.items() if rate),
    ]
