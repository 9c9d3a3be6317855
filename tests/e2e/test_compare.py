"""scripts/compare --targets, on a tiny model and with stand-ins for the peers."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import CARAVAN, TIMEOUT

SCRIPTS = Path(__file__).parents[2] / "scripts"

# One program plays every peer: a server if it is given a port, and otherwise a bench that reports its RATE.
PEER = """
import json, socket, sys
flags = dict(zip(sys.argv[1:], sys.argv[2:]))
print(*sys.argv[1:], file=open(sys.argv[0] + ".calls", "a"), flush=True)
if "--help" in sys.argv:
    print("-gp <pp,tg>")
elif "-H" in flags:
    server = socket.create_server((flags["-H"], int(flags["-p"])))
    while True:
        server.accept()
elif "-npl" in flags:
    print("a banner", json.dumps({"speed_tg": RATE}), sep="\\n")
else:
    for address in filter(None, flags.get("--rpc", "").split(",")):
        socket.create_connection(address.split(":"))
    new = int(flags.get("-gp", flags["-n"]).split(",")[-1])
    print(json.dumps([{"n_gen": new, "avg_ts": RATE / 2}, {"n_gen": new, "avg_ts": RATE}]))
"""


def peer(folder, name, rate):
    (folder / name).write_text(f"#!{sys.executable}\n{PEER.replace('RATE', str(rate))}")
    (folder / name).chmod(0o755)
    return f"{name}={folder / name}"


def compare(model, *arguments):
    command = [SCRIPTS / "compare", "--caravan", CARAVAN, "-m", model, "-t", "2", "-r", "1", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)


def rows(model, *arguments):
    result = compare(model, "--shorten", "64", *arguments)
    assert result.returncode == 0, result.stderr
    cells = [re.split(r"  +", line) for line in result.stdout.splitlines()]
    headings = next(row for row in cells if row[0] == "row")
    return {row[0]: dict(zip(headings, row, strict=False)) for row in cells if len(row) > 1}


def test_each_row_is_held_against_its_peer_or_another_layout(tmp_path, tiny_model):
    peers = [peer(tmp_path, "llama", 1e9), peer(tmp_path, "ik", 0.5), peer(tmp_path, "rpc", 0)]
    table = rows(tiny_model, "--targets", "one.depth,lead.decode,group", *peers)

    assert (table["one.depth"]["target"], table["one.depth"]["verdict"]) == ("1.0", "met")
    assert "-gp 128,8" in (tmp_path / "ik.calls").read_text()
    assert (float(table["lead.decode"]["target"]), table["lead.decode"]["verdict"]) == (1e9, "MISSED")
    assert float(table["lead.decode"]["predicted"]) > 0
    for name, share in [("group.shared", 0.8), ("group.tcp", 0.7)]:
        assert float(table[name]["target"]) == pytest.approx(share * float(table["lead.decode"]["caravan"]), abs=0.1)
    assert float(table["group.rpc"]["target"]) == 2e9
    assert (tmp_path / "rpc.calls").read_text().count("-t 1 -H 127.0.0.1 ") == 2


def test_a_missing_peer_leaves_a_verdict_open_unless_another_bound_is_met(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    verdict = importlib.import_module("targets").verdict
    assert [verdict(rate, {"peer": None, "limit": 10}) for rate in (9, 10)] == ["unknown", "met"]
    assert [verdict(rate, {"peer": 8, "limit": 10}) for rate in (7, 8)] == ["MISSED", "met"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--targets", "one.decod"], "no row is named 'one.decod'; there are one.decode"),
        (["--targets", "all", "-p", "8"], "leave out -p"),
        (["--targets", "all", "/bin/true"], "write each peer as NAME=PATH"),
        (["--shorten", "2"], "need --targets"),
    ],
)
def test_wrong_arguments_are_refused(tiny_model, arguments, message):
    result = compare(tiny_model, *arguments)
    assert result.returncode == 2 and message in result.stderr


def test_slow_links_make_each_packet_late_or_say_what_the_machine_lacks():
    probe = (
        "import socket, time; server = socket.create_server(('127.0.0.1', 0)); start = time.monotonic(); "
        "socket.create_connection(server.getsockname()); print(time.monotonic() - start)"
    )
    command = [sys.executable, SCRIPTS / "slow_links.py", "50", sys.executable, "-c", probe]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    if result.returncode == 0:
        assert float(result.stdout) >= 2 * 0.05
    else:
        assert "it needs user namespaces, /dev/net/tun and iproute2" in result.stderr
