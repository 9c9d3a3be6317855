"""The installed program, its package and its shell completion, away from the checkout."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest
from conftest import BUILD, CARAVAN, SKIPPED, TIMEOUT

if missing := [name for name in ["dpkg-shlibdeps", "file", "fish", "zsh"] if not shutil.which(name)]:
    pytest.exit(f"skipped: {missing} are missing; scripts/test installs them", returncode=SKIPPED)


def output(*command, **options):
    return subprocess.check_output(command, timeout=TIMEOUT, **options).decode()


def answer(program, model, folder):
    arguments = ["--workers", "2", "--threads", "1", "--temp", "0", "-n", "8", "-p", "Hello"]
    env = os.environ | {"XDG_STATE_HOME": str(folder)}
    return output(program, "run", "-m", model, *arguments, cwd=folder, env=env)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    output("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def test_the_installed_program_and_the_package_answer_as_the_built_one_does(prefix, tiny_model, tmp_path):
    expected = answer(CARAVAN, tiny_model, tmp_path)
    assert expected.strip()
    assert answer(prefix / "bin/caravan", tiny_model, tmp_path) == expected

    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("caravan_*.deb")
    depends = output("dpkg-deb", "--field", package, "Depends")
    assert "libgrpc++" in depends and "ca-certificates" in depends
    output("dpkg-deb", "--extract", package, tmp_path / "root")
    assert answer(tmp_path / "root/usr/bin/caravan", tiny_model, tmp_path) == expected


def test_the_program_needs_no_library_of_nvidia_or_of_the_build(prefix):
    dynamic = output("readelf", "--dynamic", prefix / "bin/caravan")
    assert "libgrpc" in dynamic
    assert not re.findall(r"libcuda|libnccl|libnvidia|RUNPATH|RPATH", dynamic)


def test_the_manual_is_whole(prefix):
    manual = prefix / "share/doc/caravan"
    assert (manual / "LICENSES/ggml.txt").exists()
    for page in [manual / "README.md", *manual.glob("docs/*.md")]:
        for link in re.findall(r"\]\(([\w./@-]+)(?:#[\w-]+)?\)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_completion_offers_what_the_help_lists():
    def offered(*words):
        return {line.split("\t")[0] for line in output(CARAVAN, "--complete", *words).splitlines()}

    commands = set(re.findall(r"^  ([a-z]+) ", output(CARAVAN, "--help"), re.MULTILINE))
    assert "up" in commands
    assert offered("") == commands | {"--help", "--version"}
    for command in commands:
        flags = re.findall(r"^  (?:-\w,)?(--[\w-]+)", output(CARAVAN, command, "--help"), re.MULTILINE)
        assert offered(command, "-") == set(flags)
    assert offered("up", "--port", "") == offered("nonsense", "") == set()


SHELLS = {
    "bash": ("--norc", "source {}/bash-completion/completions/caravan"),
    "zsh": ("-f", "bindkey -e; fpath+=({}/zsh/site-functions); autoload compinit; compinit -u -D"),
    "fish": ("--no-config", "source {}/fish/vendor_completions.d/caravan.fish"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_values_and_paths(shell, prefix, tmp_path):
    (tmp_path / "cluster.yaml").touch()
    (tmp_path / "tiny.gguf").touch()
    flag, setup = SHELLS[shell]
    env = {"HOME": str(tmp_path), "PATH": f"{prefix}/bin:{os.environ['PATH']}", "TERM": "xterm"}
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", shell, flag, "-i"]
    process = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, cwd=tmp_path, env=env)

    def type_and_read(keys):
        """Runs a line with `echo` before it, and returns what that printed."""
        os.write(keyboard, f"{keys}\x01echo '<''<' \x05 '>''>'\r".encode())
        screen = b""
        while not (printed := re.search(rb"<< (.*) >>", screen)):
            assert select.select([keyboard], [], [], TIMEOUT)[0], screen
            screen += os.read(keyboard, 4096)
        return printed[1].decode()

    try:
        os.write(keyboard, f"{setup.format(prefix / 'share')}\r".encode())
        assert type_and_read("ready") == "ready"
        line = type_and_read("caravan pla\tcl\t--prefix-c\tf\t--model=ti\t-m ti\t")
        assert line == "caravan plan cluster.yaml --prefix-cache false --model=tiny.gguf -m tiny.gguf"
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(terminal)
