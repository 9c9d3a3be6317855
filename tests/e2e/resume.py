"""resume.py MODEL [ARGUMENT...]: kills each worker in turn under a stream, and gives the gap that its client sees.

The arguments are those of `caravan up`.
"""

import itertools
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from conftest import serve, wait_until
from long_prompt import running_stream

TOKENS_BETWEEN_KILLS = 16


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder), *sys.argv[1:], "-c", "4096") as cluster,
        running_stream(cluster) as times,
    ):

        def await_tokens():
            goal = len(times) + TOKENS_BETWEEN_KILLS
            wait_until(lambda: len(times) >= goal)

        await_tokens()
        for worker in cluster.status()["workers"]:
            before, killed = len(times), time.perf_counter()
            os.kill(worker["pid"], signal.SIGKILL)
            await_tokens()
            gap = max(later - earlier for earlier, later in itertools.pairwise([killed, *times[before:]]))
            print(f"{worker['name']} killed at token {before}: the stream resumed in {gap:.2f} s")


if __name__ == "__main__":
    main()
