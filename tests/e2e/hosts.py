"""Machines for the tests: network namespaces on a bridge, each with a real sshd and a home folder of its own."""

import contextlib
import ctypes
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from conftest import CARAVAN, SKIPPED, wait_until

HERE = "10.74.0.1"  # the test's own address on the bridge
SSHD = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin")
USER = "caravan"
CLONE_NEWNET = 0x40000000


def run(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True)


def make_key(path: Path) -> str:
    """Returns its public half."""
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path)
    return path.with_suffix(".pub").read_text().strip()


class Host:
    """`name` is what ssh calls it. It shares the test's files and process ids, and finds `caravan` in ~/bin."""

    def __init__(self, folder: Path, number: int, user_key: str) -> None:
        self.name = f"host{number}"
        self.address = f"10.74.0.{10 + number}"
        self.home = folder / self.name
        self.authorized_keys = self.home / "authorized_keys"
        (self.home / "bin").mkdir(parents=True)
        (self.home / "bin/caravan").symlink_to(CARAVAN.resolve())
        self.authorized_keys.write_text(user_key)
        self.key = make_key(self.home / "host_key")
        self._log = self.home / "sshd.log"
        self._log.touch()
        (self.home / "passwd").write_text(
            f"{USER}:*:0:0::{self.home}:/bin/bash\nsshd:*:100:100::/run/sshd:/bin/false\n"
        )
        (self.home / "sshd_config").write_text(
            f'HostKey "{self.home}/host_key"\n'
            f'AuthorizedKeysFile "{self.authorized_keys}"\n'
            f'SetEnv "PATH={self.home}/bin:/usr/bin:/bin"\n'
            "PidFile none\nPermitRootLogin yes\nStrictModes no\n"
        )
        boot = f"""
            hostname {self.name}
            mount --bind passwd /etc/passwd
            mount -t tmpfs run /run
            mkdir /run/sshd
            exec {shlex.quote(SSHD)} -D -f "$PWD/sshd_config" -E "$PWD/sshd.log"
        """
        self._sshd = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", "unshare", "--net", "--uts", "--mount", "sh", "-ec", boot], cwd=self.home
        )
        self.enter = ["nsenter", "--target", str(self._sshd.pid), "--net", "--uts", "--mount"]  # before a command

    def plug_in(self) -> None:
        wait_until(lambda: self._sshd.poll() is not None or "listening" in self._log.read_text())
        assert self._sshd.poll() is None, self._log.read_text()
        run("ip", "link", "add", self.name, "up", "type", "veth", "peer", "eth0", "netns", self._sshd.pid)
        setup = f"ip link set lo up; ip link set eth0 up; ip address add {self.address}/24 dev eth0"
        run(*self.enter, "sh", "-ec", setup)
        self.mend()

    def cut(self) -> None:
        """Its packets vanish, and neither side is told."""
        run("ip", "link", "set", self.name, "nomaster")

    def mend(self) -> None:
        run("ip", "link", "set", self.name, "master", "bridge0")

    def hide(self, folder: Path) -> None:
        """From now on it has an empty folder there."""
        run(*self.enter, "mount", "-t", "tmpfs", "hidden", folder)

    def processes(self) -> dict[int, list[str]]:
        """The command line of each that runs on it, by its id."""
        own = os.readlink(f"/proc/{self._sshd.pid}/ns/net")
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(process / "ns/net") == own:
                    found[int(process.name)] = (process / "cmdline").read_text().split("\0")[:-1]
        return found

    def caravans(self, command: str = "") -> list[int]:
        """The ids of its `caravan` processes, or of those that run `command`."""
        return [
            pid
            for pid, words in self.processes().items()
            if len(words) > 1 and Path(words[0]).name == "caravan" and command in ("", words[1])
        ]

    def shut_down(self) -> None:
        if self._sshd.poll() is None:
            for pid in self.processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self._sshd.wait()


class Network:
    """With `env`, ssh knows the hosts and logs in to them, and reads nothing of the user's own."""

    def __init__(self, folder: Path, count: int, stack: contextlib.ExitStack) -> None:
        run("ip", "link", "set", "lo", "up")
        run("ip", "link", "add", "bridge0", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        run("ip", "address", "add", f"{HERE}/24", "dev", "bridge0")
        user_key = make_key(folder / "user_key")
        self.hosts = []
        for number in range(count):
            self.hosts.append(Host(folder, number, user_key))
            stack.callback(self.hosts[-1].shut_down)
            self.hosts[-1].plug_in()

        self.known_hosts = folder / "known_hosts"
        self.known_hosts.write_text("".join(f"{host.address} {host.key}\n" for host in self.hosts))
        self.ssh_config = folder / "ssh_config"
        self.ssh_config.write_text(
            f'User {USER}\nIdentityFile "{folder}/user_key"\nIdentityAgent none\n'
            f'UserKnownHostsFile "{self.known_hosts}"\nGlobalKnownHostsFile none\nKexAlgorithms curve25519-sha256\n'
            + "".join(f"Host {host.name}\n  HostName {host.address}\n" for host in self.hosts)
        )
        ssh = folder / "bin/ssh"
        ssh.parent.mkdir()
        ssh.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {shlex.quote(str(self.ssh_config))} "$@"\n')
        ssh.chmod(0o755)
        self.env = {"PATH": f"{ssh.parent}:{os.environ['PATH']}", "no_proxy": "*"}


@contextlib.contextmanager
def network(folder: Path, count: int) -> Iterator[Network]:
    """Moves this thread, and so the threads and processes that it starts, to a namespace that holds only the bridge.

    Servers that were started earlier are out of its reach. Without root or sshd, the rest of the test file is skipped.
    """
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as outside, contextlib.ExitStack() as stack:
        if not SSHD or not shutil.which("ip") or libc.unshare(CLONE_NEWNET) != 0:
            pytest.exit("skipped: needs openssh-server, iproute2, and the right to make namespaces", returncode=SKIPPED)
        stack.callback(libc.setns, outside.fileno(), CLONE_NEWNET)
        folder.mkdir(parents=True, exist_ok=True)
        yield Network(folder, count, stack)
