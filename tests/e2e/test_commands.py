"""The commands that are clients of a cluster."""

import contextlib
import http.server
import json
import os
import pty
import re
import select
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from conftest import CARAVAN, TIMEOUT, Cluster, serve, wait_until

GREEDY = ["-n", "6", "--temp", "0"]


def answer(cluster, *turns):
    """What a command should print after these alternating turns of the user and the assistant."""
    messages = [{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in enumerate(turns)]
    reply = cluster.client().chat.completions.create(model="any", messages=messages, max_tokens=6, temperature=0)
    return reply.choices[0].message.content


def line(text):
    return text if text.endswith("\n") else text + "\n"


def delta(**fields):
    return {"choices": [{"delta": fields, "finish_reason": None, "token_ids": [1]}]}


@contextlib.contextmanager
def http_server(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def endless_download(path):
    """Serves short ranges of the file at once, and long ones a byte at a time. Gives its URL."""
    data = path.read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            first, last = re.match(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-")).groups()
            first, last = int(first), min(int(last or len(data)), len(data) - 1)
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
            self.send_header("Content-Length", str(last + 1 - first))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                if last - first < 500_000:
                    self.wfile.write(data[first : last + 1])
                    return
                for byte in data[first : last + 1]:
                    self.wfile.write(bytes([byte]))
                    time.sleep(0.01)

    with http_server(Handler) as url:
        yield f"{url}/{path.name}"


def scripted_server(respond):
    """Streams the events that `respond` yields for each request's body. Gives its URL."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n{}")

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n: keep-alive\n\n")
            for event in respond(body):
                if event == "hang":
                    self.rfile.read()
                else:
                    self.wfile.write(f"data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode())

    return http_server(Handler)


@pytest.fixture
def dead_url():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


def test_prompt_prints_the_answer_alone_however_the_text_comes(cluster, dead_url):
    expected = line(answer(cluster, "two\nlines"))
    result = cluster.run("prompt", "two\nlines", *GREEDY, http_proxy=dead_url, no_proxy="", NO_PROXY="")
    assert result.stdout == expected
    assert "answer: 6 tokens" in result.stderr
    assert cluster.output("prompt", "-", *GREEDY, stdin=b"\xef\xbb\xbftwo\r\nlines\r\n") == expected
    assert cluster.output("prompt", "\ufefftwo\r\nlines\r", *GREEDY) == expected  # as "$(cat FILE)" gives it
    assert cluster.output("prompt", "-p", "two\nlines", *GREEDY, "--url", f"{cluster.url}/v1/") == expected


@pytest.mark.parametrize(
    ("stdin", "message"), [(b"", "is empty"), ("hi".encode("utf-16-le"), "UTF-16"), (b"#" * 5000, "context length")]
)
def test_prompt_explains_bad_input(cluster, stdin, message):
    result = cluster.run("prompt", "-", stdin=stdin)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr


@pytest.mark.parametrize("command", [["prompt", "hi"], ["chat"], ["status"], ["down"], ["bench"]])
def test_a_missing_cluster_is_named(cluster, dead_url, command):
    result = cluster.run(*command, CARAVAN_URL=dead_url)
    assert result.returncode == 1
    assert f"no cluster answers at {dead_url}" in result.stderr


def test_a_url_that_is_not_a_cluster_is_named(cluster):
    result = cluster.run("status", "--url", f"{cluster.url}/elsewhere")
    assert f"{cluster.url}/elsewhere/status answered HTTP 404; check --url" in result.stderr


def test_chat_remembers_until_it_is_cleared(cluster):
    first = answer(cluster, "one")
    expected = [first, answer(cluster, "one", first, "two\nmore"), first]
    stdin = b"one\r\n\ntwo\\\nmore\n/clear\none\n/exit\nunread\n"
    assert cluster.output("chat", *GREEDY, stdin=stdin) == "".join(map(line, expected))


def test_flags_are_sent_and_reasoning_goes_to_standard_error(cluster):
    bodies = []

    def respond(body):
        bodies.append(body)
        return [delta(reasoning_content="Hmm."), delta(content="Yes."), "[DONE]"]

    flags = ["--top-p=0.5", "--top-k=3", "--min-p=0.25", "--seed=9", "--system=Brief", "--reasoning-effort=low"]
    with scripted_server(respond) as url:
        result = cluster.run("prompt", "Well?", *flags, CARAVAN_URL=url)
    assert result.stdout == "Yes.\n"
    assert result.stderr.startswith("Hmm.\n")
    assert bodies[0]["messages"] == [{"role": "system", "content": "Brief"}, {"role": "user", "content": "Well?"}]
    sent = {"top_p": 0.5, "top_k": 3, "min_p": 0.25, "seed": 9, "reasoning_effort": "low"}
    assert sent.items() <= bodies[0].items()
    assert "temperature" not in bodies[0]


@pytest.mark.parametrize(("ending", "message"), [([], "cut short"), ([{"error": {"message": "it broke"}}], "it broke")])
def test_an_answer_that_breaks_off_is_a_failure(cluster, ending, message):
    with scripted_server(lambda _: [delta(content="Half"), *ending]) as url:
        result = cluster.run("prompt", "hi", CARAVAN_URL=url)
    assert (result.returncode, result.stdout) == (1, "Half\n")
    assert message in result.stderr


def test_on_a_terminal_ctrl_c_stops_an_answer_or_a_line_and_the_chat_goes_on():
    bodies = []

    def respond(body):
        bodies.append(body)
        return [delta(content=f"\x1b]0;title\x07reply {len(bodies)}"), "hang" if len(bodies) == 1 else "[DONE]"]

    terminal, its_end = pty.openpty()

    def press(keys, then):
        os.write(terminal, keys.encode())
        shown = b""
        while not re.search(then.encode(), shown, re.DOTALL):
            assert select.select([terminal], [], [], 60)[0], shown
            shown += os.read(terminal, 4096)
        return shown

    with scripted_server(respond) as url:
        command = ["setsid", "--ctty", CARAVAN, "chat", "--url", url]
        chat = subprocess.Popen(command, stdin=its_end, stdout=its_end, stderr=its_end, env={"TERM": "xterm"})
        try:
            press("", then="> ")
            press("h", then="h")
            assert b"\x1b]0;" not in press("é\n", then="reply 1")
            press("\x03", then=r"\[stopped\].*> ")
            press("dropped", then="dropped")
            press("\x03", then="\n.*> ")
            press("\x10", then="hé")  # Ctrl-P recalls the last line
            press("\n", then="reply 2.*> ")
            press("see \x1b[200~one\r\ttwo\r\x1b[201~three\r", then="reply 3.*> ")  # a paste, and then Enter
            os.write(terminal, b"/exit\n")
            assert chat.wait(TIMEOUT) == 0
        finally:
            chat.kill()
    assert [message["content"][-7:] for message in bodies[1]["messages"]] == ["hé", "reply 1", "hé"]
    assert bodies[2]["messages"][-1]["content"] == "see one\n\ttwo\nthree"


def test_a_path_may_start_with_a_tilde_that_no_shell_expanded(cluster, tiny_model, tmp_path):
    folder = tmp_path / "my files"
    folder.mkdir()
    (folder / "model.gguf").symlink_to(tiny_model)
    (folder / "key").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    (folder / "cluster.yaml").write_text("model: ~/my files/model.gguf\napi_key_file: key\n")
    home = {"HOME": str(tmp_path)}
    assert cluster.output("inspect", "~/my files/model.gguf", **home) == cluster.output("inspect", tiny_model)
    assert "layers" in cluster.output("plan", "~/my files/cluster.yaml", **home)
    cluster.output("credentials", "~/my files/new", **home)
    assert (folder / "new/cluster.secret").exists()
    ids = cluster.output("tokenize", "--model=~/my files/model.gguf", "~/text", **home)
    assert ids == cluster.output("tokenize", "-m", tiny_model, stdin=b"~/text")


def test_status_shows_each_worker(cluster):
    status = json.loads(cluster.output("status", "--json"))
    assert status["state"] == "ready"
    assert [worker["stage"] for worker in status["workers"]] == [0, 1]
    table = cluster.output("status")
    for worker in status["workers"]:
        assert re.search(rf"{worker['name']} +{worker['pid']} .* \d+\n", table)
    assert "major faults\n" in table


def test_down_needs_the_credentials_and_returns_when_the_workers_are_gone(tmp_path, tiny_model):
    with serve(tmp_path, tiny_model) as cluster:
        workers = json.loads(cluster.output("status", "--json"))["workers"]
        stranger = cluster.run("down", XDG_STATE_HOME=str(tmp_path / "another user"))
        assert stranger.returncode == 1
        assert "credentials" in stranger.stderr
        assert cluster.output("down") == ""
        assert not any(Path(f"/proc/{worker['pid']}").exists() for worker in workers)
        assert cluster.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize("ending", ["finishes", "runs out of time", "meets a second signal"])
def test_sigterm_lets_a_running_request_finish(tmp_path, tiny_model, ending):
    timeout = "50ms" if ending == "runs out of time" else "1h"
    with serve(tmp_path, tiny_model, "--shutdown-timeout", timeout) as cluster, cluster.client() as client:
        worker = cluster.status()["workers"][0]["pid"]
        os.kill(worker, signal.SIGSTOP)
        request = {"model": "any", "prompt": "hi", "max_tokens": 8, "extra_body": {"ignore_eos": True}}
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(client.completions.create, **request)
            wait_until(lambda: not cluster.is_idle())
            cluster.process.terminate()
            wait_until(lambda: "to finish" in cluster.log.read_text())
            if ending == "finishes":
                assert cluster.status()["state"] == "stopping"
                os.kill(worker, signal.SIGCONT)
                assert reply.result().usage.completion_tokens == 8
            else:
                if ending == "meets a second signal":
                    cluster.process.terminate()
                assert isinstance(reply.exception(), openai.APIError)
        assert cluster.process.wait(TIMEOUT) == 0


def test_the_draft_models_worker_is_restarted(tmp_path, tiny_model):
    def draft_workers():
        found = subprocess.run(["pgrep", "-P", str(cluster.process.pid), "-f", "node draft"], capture_output=True)
        return [int(pid) for pid in found.stdout.split()]

    def drafted():
        before = cluster.status()["tokens"]["drafted"]
        assert answer(cluster, "hi") == expected
        return cluster.status()["tokens"]["drafted"] > before

    with serve(tmp_path, tiny_model, "--draft-model", tiny_model, workers=1) as cluster:
        expected = answer(cluster, "hi")
        (lost,) = draft_workers()
        os.kill(lost, signal.SIGKILL)
        wait_until(lambda: draft_workers() not in ([], [lost]))
        wait_until(drafted)


def test_the_api_serves_tls_to_clients_that_trust_its_certificate(tmp_path, tiny_model):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    flags = ["-x509", "-newkey", "ed25519", "-noenc", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", *flags, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    with serve(tmp_path, tiny_model, "--tls-cert-file", certificate, "--tls-key-file", key, workers=1) as cluster:
        assert f"{cluster.url}: ready" in cluster.output("status", "--cacert", certificate)
        assert "certificate" in cluster.run("status").stderr


def test_a_cluster_that_is_downloading_answers_and_can_be_stopped(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    with endless_download(Path(tiny_model)) as url:
        cluster = Cluster(tmp_path, ["-m", url, "--port", port])
        cluster.env["CARAVAN_URL"] = f"http://127.0.0.1:{port}"
        try:
            wait_until(lambda: cluster.process.poll() is not None or "has downloaded" in cluster.run("status").stdout)
            wait_until(lambda: cluster.process.poll() is not None or "Downloading" in cluster.log.read_text())
            assert "the cluster is starting" in cluster.run("prompt", "hi").stderr, cluster.log.read_text()
            assert cluster.output("down") == ""
            assert cluster.process.wait(TIMEOUT) == 0
        finally:
            cluster.process.kill()


def test_an_unsupported_tokenizer_is_refused_before_the_download(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    model = tmp_path / "tiny.gguf"
    model.write_bytes(Path(tiny_model).read_bytes().replace(b"kimi-k2", b"unknown", 1))
    with endless_download(model) as url:
        cluster = Cluster(tmp_path, ["-m", url])
        try:
            assert cluster.process.wait(TIMEOUT) == 1
            assert "the pre-tokenizer 'unknown' is not supported" in cluster.log.read_text()
        finally:
            cluster.process.kill()


def test_bench_reports_each_workload_beside_its_limit(cluster, tiny_model):
    flags = ["-p", "70", "-n", "500", "-s", "1,3", "-r", "2", "--json"]
    report = json.loads(cluster.output("bench", "-m", tiny_model, "--workers", "2", *flags))
    results = report["results"]
    assert [(row["test"], row["streams"]) for row in results] == [("pp70", 1), ("tg500", 1), ("pp70", 3), ("tg500", 3)]
    for row in results:
        assert row["tokens_per_second"] == pytest.approx(sum(row["samples"]) / 2)
        assert row["limit"]["share"] == pytest.approx(row["tokens_per_second"] / row["limit"]["tokens_per_second"])
        assert [0 < share <= 1 for share in row["busy"]] == [True, True]
    assert [worker["resident_bytes"] > 0 for worker in report["workers"]] == [True, True]


def test_bench_uses_a_running_cluster_if_the_work_fits_it(cluster):
    assert re.search(r"tg4 @ d8 +1 +\d", cluster.output("bench", "-p", "0", "-n", "4", "-d", "8", "-r", "1"))
    assert "needs context of 5001" in cluster.run("bench", "-p", "5000").stderr


def test_compare_prints_ratios_to_a_peer(tmp_path, tiny_model):
    peer = tmp_path / "llama-bench"
    rows = [{"n_prompt": 8, "n_gen": 0, "avg_ts": 0.5}, {"n_prompt": 0, "n_gen": 4, "avg_ts": 0.25}]
    peer.write_text(f'#!/bin/sh\necho "$@" > "$0.arguments"\necho \'{json.dumps(rows)}\'\n')
    peer.chmod(0o755)
    compare = Path(__file__).parents[2] / "scripts/compare"
    flags = ["--caravan", CARAVAN, "-m", tiny_model, "-t", "1", "-p", "8", "-n", "4", "-r", "1"]
    table = subprocess.check_output([compare, *flags, f"other={peer} -fa 1"], text=True)
    for test, rate in [("pp8", 0.5), ("tg4", 0.25)]:
        ours, ratio = re.search(rf"{test} +([\d.]+) .* ([\d.]+)x", table).groups()
        assert float(ratio) == pytest.approx(float(ours) / rate, abs=0.3)
    assert re.search(r"-t 1 .*-fa 1", (tmp_path / "llama-bench.arguments").read_text())
