"""slow_links.py MILLISECONDS COMMAND...: runs the command in a network namespace that delays every packet.

It needs no root, and no queueing discipline that the kernel may lack: loopback traffic is routed out through a TUN
device, and this program writes it back.
"""

import ctypes
import fcntl
import os
import select
import struct
import subprocess
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import NoReturn

MTU = 65000

# From linux/sched.h and linux/if_tun.h.
CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
TUNSETIFF = 0x400454CA
IFF_TUN = 0x0001
IFF_NO_PI = 0x1000

# What programs send has the interface `lo`, and meets this rule before the one that would deliver it.
ROUTES = f"""
link set lo up
link set slow up mtu {MTU} txqueuelen 10000
route add default dev slow src 127.0.0.1 table 100
rule add priority 1 iif lo lookup 100
rule add priority 2 lookup local
rule delete priority 0
"""


def open_device() -> int:
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"slow", IFF_TUN | IFF_NO_PI))
    for name, value in [("route_localnet", 1), ("accept_local", 1), ("rp_filter", 0)]:
        for interface in ["all", "slow"]:
            Path("/proc/sys/net/ipv4/conf", interface, name).write_text(str(value))
    subprocess.run(["ip", "-batch", "-"], input=ROUTES, text=True, check=True)
    return device


def echo_late(device: int, seconds: float) -> NoReturn:
    held: deque[tuple[float, bytes]] = deque()
    while True:
        if select.select([device], [], [], max(held[0][0] - time.monotonic(), 0) if held else None)[0]:
            held.append((time.monotonic() + seconds, os.read(device, MTU)))
        while held and held[0][0] <= time.monotonic():
            os.write(device, held.popleft()[1])


def enter_own_network() -> None:
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), f"unshare: {os.strerror(ctypes.get_errno())}")
    for name, text in [("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")]:
        Path("/proc/self", name).write_text(text)


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    seconds = float(sys.argv[1]) / 1000
    try:
        enter_own_network()
        device = open_device()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"slow_links: {error}; it needs user namespaces, /dev/net/tun and iproute2")
    threading.Thread(target=echo_late, args=[device, seconds], daemon=True).start()
    sys.exit(subprocess.run(sys.argv[2:]).returncode)


if __name__ == "__main__":
    main()
