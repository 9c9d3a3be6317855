"""A local server that speaks the model hub's protocol: tests/model/mock_hub.cc, as a child process."""

import json
import subprocess
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from conftest import BUILD

MODEL = "hf://owner/tiny"


class Hub:
    """Serves `folder` as MODEL, to those who have HF_ENDPOINT=`endpoint`, and HF_TOKEN=`token` if there is one."""

    def __init__(self, folder: Path, host: str = "127.0.0.1", token: str = "", prefix: Sequence[str] = ()) -> None:
        program = BUILD / "mock_hub"
        self._process = subprocess.Popen(
            [*prefix, program, folder, host, token], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.endpoint = self._process.stdout.readline().strip()

    def __enter__(self) -> "Hub":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def sent(self) -> dict[str, int]:
        """The bytes of files that each client's IP address has been sent so far."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.endpoint + "/traffic", timeout=60) as answer:
            return json.load(answer)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()
        self._process.stdout.close()
