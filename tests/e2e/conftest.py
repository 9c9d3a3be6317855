"""Real clusters for the tests. $CARAVAN_BUILD is the build folder."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

import openai
import pytest

BUILD = Path(os.environ.get("CARAVAN_BUILD", Path(__file__).parents[2] / "build/release"))
CARAVAN = BUILD / "caravan"
PATIENCE = 600


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Cluster:
    """`caravan up` on a free port, with its credentials in `folder`."""

    def __init__(self, folder, arguments):
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("CARAVAN_API")}
        self.env["XDG_STATE_HOME"] = str(folder)
        self.log = folder / "up.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen([CARAVAN, "up", "--port", "0", *arguments], env=self.env, stderr=log)

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"ready at (http://\S+) ", self.log.read_text())

        self.url = self.env["CARAVAN_URL"] = wait_until(ready)[1]

    def client(self, api_key="unused"):
        direct = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=api_key, max_retries=0, http_client=direct)

    def run(self, *arguments, stdin=b"", **env):
        command = [CARAVAN, *arguments]
        result = subprocess.run(command, input=stdin, env=self.env | env, capture_output=True, timeout=PATIENCE)
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        return result

    def output(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout


@contextlib.contextmanager
def serve(folder, model, *arguments):
    cluster = Cluster(folder, ["-m", model, "--workers", "2", "--threads", "1", *arguments])
    try:
        cluster.wait_until_ready()
        yield cluster
    finally:
        cluster.process.terminate()
        cluster.process.wait(PATIENCE)
    assert cluster.process.returncode == 0, cluster.log.read_text()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return subprocess.check_output([BUILD / "write_tiny_model", tmp_path_factory.mktemp("model")], text=True).strip()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, tiny_model):
    with serve(tmp_path_factory.mktemp("cluster"), tiny_model) as running:
        yield running
