"""Runs clang-tidy on the sources that have changed since they last passed.

A pass leaves a stamp, named by a hash of the source, the project's headers that it includes, its flags and the
configuration. The checkout's own path is left out of the hash, so the stamps serve every clone.
"""

import argparse
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLANG_TIDY = ["clang-tidy-16", "--quiet", "--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wthread-safety"]
QUOTED_INCLUDE = re.compile(rb'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


@dataclass
class Source:
    path: Path
    flags: list[str] = field(default_factory=list)  # of every way in which it is compiled

    def files(self) -> set[Path]:
        """Returns the source and the project's headers that it includes, ignoring any #if."""
        folders = [
            Path(flag.removeprefix("-I")) for flag in self.flags if flag.removeprefix("-I").startswith(str(ROOT))
        ]
        found = {self.path}
        pending = [self.path]
        while pending:
            file = pending.pop()
            for name in QUOTED_INCLUDE.findall(contents(file)):
                candidates = (folder / name.decode() for folder in [file.parent, *folders])
                header = next((candidate.resolve() for candidate in candidates if candidate.is_file()), None)
                if header and header not in found:
                    found.add(header)
                    pending.append(header)
        return found

    def stamp_name(self, tool: bytes) -> str:
        digest = hashlib.sha256(tool + shlex.join(flag.replace(str(ROOT), "") for flag in self.flags).encode())
        configurations = [folder / ".clang-tidy" for folder in self.path.parents if folder.is_relative_to(ROOT)]
        for file in sorted(self.files()) + [file for file in configurations if file.exists()]:
            digest.update(hashlib.sha256(contents(file)).digest())
        return digest.hexdigest()


@functools.cache
def contents(path: Path) -> bytes:
    return path.read_bytes()


def read_sources(build: Path) -> list[Source]:
    sources: dict[Path, Source] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"])
        if path.suffix == ".cc" and not path.is_relative_to(build):
            sources.setdefault(path, Source(path)).flags += shlex.split(entry["command"])
    return list(sources.values())


def check(source: Source, stamp: Path, build: Path) -> bool:
    result = subprocess.run([*CLANG_TIDY, "-p", str(build), str(source.path)], capture_output=True, text=True)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout + result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="holds compile_commands.json")
    parser.add_argument("--stamps", type=Path, required=True, help="the folder for stamps")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+", help="a header stands for one source that includes it")
    arguments = parser.parse_args()

    sources = read_sources(arguments.build)
    wanted = {file.resolve() for file in arguments.files}
    chosen = [source for source in sources if source.path in wanted]
    wanted -= {file for source in chosen for file in source.files()}
    for source in sources:
        if wanted & source.files():
            chosen.append(source)
            wanted -= source.files()

    version = subprocess.run([CLANG_TIDY[0], "--version"], capture_output=True, check=True).stdout.splitlines()[0]
    tool = version + shlex.join(CLANG_TIDY).encode()
    arguments.stamps.mkdir(parents=True, exist_ok=True)
    stamped = [(source, arguments.stamps / source.stamp_name(tool)) for source in chosen]
    due = [(source, stamp) for source, stamp in stamped if not stamp.exists()]
    print(f"{len(due)} of {len(chosen)} sources have changed since they passed", file=sys.stderr)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = [pool.submit(check, source, stamp, arguments.build) for source, stamp in due]
    return 0 if all(result.result() for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
