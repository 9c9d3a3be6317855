"""What a real cluster tells Prometheus, its log and a terminal of its work."""

import os
import pty
import re
import shutil
import subprocess
import urllib.request

import pytest
from conftest import CARAVAN, SKIPPED, TIMEOUT, serve, wait_until

if not shutil.which("promtool"):
    pytest.exit("skipped: promtool is missing; scripts/test provides it", returncode=SKIPPED)

PRIVATE = "a private matter " * 20
NEW_TOKENS = 24


@pytest.fixture(scope="module")
def worked(tmp_path_factory, tiny_model):
    """Two groups of two, which have answered the same message twice. `usages` has what they said of it."""
    folder = tmp_path_factory.mktemp("metrics")
    flags = ["--workers", "4", "--workers-per-stage", "2", "--chunk-tokens", "64", "--cache-dir", folder / "cache"]
    with serve(folder, tiny_model, *flags, "--cache-disk", "100MB") as cluster:
        request = {"messages": [{"role": "user", "content": PRIVATE}], "extra_body": {"ignore_eos": True}}
        create = cluster.client().chat.completions.create
        cluster.usages = [create(model="any", max_tokens=NEW_TOKENS, temperature=0, **request).usage for _ in range(2)]
        wait_until(lambda: cluster.log.read_text().count("request route=") == 2)
        yield cluster


def scrape(cluster):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{cluster.url}/metrics") as response:
        assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        return response.read().decode()


def values(cluster, name):
    return [float(value) for value in re.findall(rf"^caravan_{name}(?:{{.*}})? (\S+)$", scrape(cluster), re.MULTILINE)]


def test_promtool_accepts_the_metrics(worked):
    check = subprocess.run(["promtool", "check", "metrics"], input=scrape(worked), capture_output=True, text=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, "")


def test_the_counts_agree_with_what_the_client_was_told(worked):
    first, second = worked.usages
    assert second.prompt_tokens_details.cached_tokens > 0
    assert values(worked, "prompt_tokens_total") == [2 * first.prompt_tokens]
    assert values(worked, "cached_tokens_total") == [second.prompt_tokens_details.cached_tokens]
    assert values(worked, "generated_tokens_total") == [2 * NEW_TOKENS]
    assert values(worked, "first_token_seconds_count") == [2]
    assert values(worked, "inter_token_seconds_count") == [2 * (NEW_TOKENS - 1)]
    assert 'caravan_requests_total{outcome="length",route="/v1/chat/completions"} 2\n' in scrape(worked)


def test_each_worker_reports_its_time_memory_and_traffic(worked):
    def workers_with(name):
        return sum(value > 0 for value in values(worked, f"worker_{name}"))

    wait_until(lambda: workers_with("group_sent_bytes_total") == 4 and workers_with("pipeline_sent_bytes_total") > 0)
    assert workers_with("busy_seconds_total") == workers_with("resident_bytes") == 4
    assert values(worked, "worker_loaded_ratio") == [1] * 4


def test_each_request_has_a_line_in_the_log_without_its_text(worked):
    log, usage = worked.log.read_text(), worked.usages[1]
    counts = f"prompt_tokens={usage.prompt_tokens} cached_tokens={usage.prompt_tokens_details.cached_tokens}"
    assert re.search(rf"route=/v1/chat/completions outcome=length seconds=\S+ {counts} new_tokens={NEW_TOKENS} ", log)
    assert "private" not in log


def test_status_shows_the_groups_the_cache_and_speculation(worked):
    shown, usage = worked.output("status"), worked.usages[1]
    assert f"has answered for {usage.prompt_tokens_details.cached_tokens} of {2 * usage.prompt_tokens} tokens" in shown
    assert "speculation: drafts from each sequence's own text" in shown
    assert re.search(r"decode: [\d.]+ tokens/s so far; predicted [\d.]+", shown)
    assert re.findall(r"group of stage (\d) \(\S+, \S+\): .* over shared memory", shown) == ["0", "1"]
    wait_until(lambda: sum(values(worked, "worker_disk_written_bytes_total")) > 0)
    assert re.search(r"disk cache of \S+ \([\d.]+ MB\): holds [1-9]", worked.output("status"))


def test_a_terminal_shows_a_long_prompt_being_read_and_then_what_was_cached(tmp_path, tiny_model):
    with serve(tmp_path, tiny_model, "--chunk-tokens", "64") as cluster:
        terminal, its_end = pty.openpty()
        command = [CARAVAN, "prompt", PRIVATE, "-n", "1"]
        subprocess.run(command, env=cluster.env, stderr=its_end, timeout=TIMEOUT, check=True)
        shown = b""
        while b"answer: " not in shown:
            shown += os.read(terminal, 4096)
        assert re.search(rb"% of \d+ tokens.*Reading the prompt\r\x1b\[K", shown)
        assert re.search(r"\[prompt: \d+ tokens \([1-9]\d* cached\) in ", cluster.run(*command[1:]).stderr)
