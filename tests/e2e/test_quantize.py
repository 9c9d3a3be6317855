"""`caravan quantize`, `calibrate` and `perplexity`, as a user runs them."""

import json
import math
import re
from pathlib import Path

import pytest

TEXT = "\n".join(f"line {i} of a text about {i * i} things, and then some more" for i in range(12)) + "\n"
LOCAL = ["--threads", "1", "--window", "64"]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    return tmp_path / "text.txt"


def perplexity(cluster, *arguments):
    return json.loads(cluster.output("perplexity", "--json", *arguments))


def total_bytes(report):
    return int(re.search(r"\((\d+) bytes", report)[1])


def refusal(cluster, *arguments):
    result = cluster.run(*arguments)
    assert result.returncode != 0 and not result.stdout
    return result.stderr


def test_perplexity_scores_the_second_half_of_each_window_wherever_it_runs(cluster, tiny_model, text):
    tokens = json.loads(cluster.output("tokenize", "-m", tiny_model, TEXT))[:64]
    scored = cluster.client().completions.create(model="any", prompt=tokens, echo=True, logprobs=0, max_tokens=0)
    logprobs = scored.choices[0].logprobs.token_logprobs[33:]
    there = perplexity(cluster, "-f", text, "--window", "64", "--chunks", "1")
    assert there["scored_tokens"] == 31
    assert there["perplexity"] == pytest.approx(math.exp(-sum(logprobs) / 31))

    text.write_bytes(b"\r\n")
    assert "is empty" in refusal(cluster, "perplexity", "-f", text)
    text.write_bytes(b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode())
    own = ["-m", tiny_model, "--workers", "1", "--against", tiny_model]
    here = perplexity(cluster, "-f", text, "--chunks", "1", *own, *LOCAL)
    assert here["perplexity"] == here["reference_perplexity"] == pytest.approx(there["perplexity"])
    assert here["kl_divergence"] < 1e-5 and here["top1_agreement"] == 1


def test_the_smallest_size_that_a_refusal_names_works_and_more_bytes_come_nearer(cluster, tiny_model, text, tmp_path):
    output = tmp_path / "out.gguf"
    least = float(
        re.search(r"needs --size ([\d.]+)MB", refusal(cluster, "quantize", tiny_model, output, "--size", "1MB"))[1]
    )
    divergences = []
    for size in (least, 1.6 * least):
        arguments = ["quantize", tiny_model, output, "--size", f"{size}MB", "--probes", "2"]
        plan = cluster.output(*arguments, "--dry-run")
        assert re.search(r"blk\.0\.attn_output\.weight +\w+ +\d", plan) and "read per token" in plan
        assert not output.exists()
        cluster.output(*arguments)
        assert output.stat().st_size == total_bytes(plan) <= size * 1e6
        divergences.append(
            perplexity(cluster, "-f", text, "-m", output, "--against", tiny_model, *LOCAL)["kl_divergence"]
        )
        output.unlink()
    assert divergences[1] < divergences[0] / 2


def test_calibration_is_the_same_however_the_layers_are_cut_and_changes_the_rounding(
    cluster, tiny_model, text, tmp_path
):
    files = []
    for workers in ("1", "2"):
        files.append(tmp_path / f"{workers}.imatrix.gguf")
        cluster.output(
            "calibrate", "-m", tiny_model, "-f", text, "-o", files[-1], "--workers", workers, "--chunks", "1", *LOCAL
        )
    assert files[0].read_bytes() == files[1].read_bytes()
    group = ["--workers", "2", "--workers-per-stage", "2"]
    cluster.output("calibrate", "-m", tiny_model, "-f", text, "-o", files[1], *group, *LOCAL)
    assert files[0].stat().st_size == files[1].stat().st_size

    plain, guided = tmp_path / "plain.gguf", tmp_path / "guided.gguf"
    cluster.output("quantize", tiny_model, plain, "--type", "q3_k")
    cluster.output("quantize", tiny_model, guided, "--type", "q3_k", "--imatrix", files[1])
    assert plain.stat().st_size == guided.stat().st_size and plain.read_bytes() != guided.read_bytes()


def test_an_output_for_a_cluster_fits_it_with_its_context(cluster, tiny_model, tmp_path):
    file = tmp_path / "cluster.yaml"
    node = "nodes: [{name: far, launch: external, workers: 1, threads: 1, memory: %d}]"
    settings = "model: %s\ncontext: 4096\ncache_tokens: 4096\nchunk_tokens: 64\nmax_sequences: 1\n" + node
    file.write_text(settings % (tiny_model, 10**10))
    worker = json.loads(cluster.output("plan", file, "--json"))["workers"][0]
    file.write_text(settings % ("out.gguf", worker["planned_bytes"] - worker["weight_bytes"] // 4))
    cluster.output("quantize", tiny_model, tmp_path / "out.gguf", "--for", file, "--probes", "1")
    assert 0.5 < (tmp_path / "out.gguf").stat().st_size / Path(tiny_model).stat().st_size < 0.8
    cluster.output("plan", file)

    file.write_text(settings % ("out.gguf", 10**7))
    assert "cannot hold the smallest" in refusal(cluster, "quantize", tiny_model, tmp_path / "out.gguf", "--for", file)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("quantize MODEL OUT", "give --size"),
        ("quantize MODEL MODEL --type q8_0", "is an input"),
        ("quantize MODEL TEXT --type q8_0", "must be the name of a .gguf file"),
        ("quantize MODEL OUT --type q4_k_m", "for a mixture, give --size"),
        ("quantize MODEL OUT --type q8_0 --size 1GB", "leaves no choice"),
        ("quantize MODEL OUT --size 1GB --split-size 100kB", "more than --split-size"),
        ("quantize MODEL OUT --type q8_0 --imatrix TEXT", "not an importance matrix"),
        ("quantize MODEL TEXT --type mxfp8", "needs the model's safetensors form"),
        ("calibrate -m MODEL -f TEXT -o MODEL", "is not an importance matrix"),
        ("calibrate -m MODEL -f TEXT -o OUT --device cuda", "calibration runs on CPUs"),
        ("perplexity -f MODEL", "convert it to UTF-8"),
        ("perplexity -f TEXT --against MODEL", "needs every logit"),
    ],
)
def test_misuse_is_explained_and_writes_nothing(cluster, tiny_model, text, tmp_path, arguments, message):
    names = {"MODEL": tiny_model, "TEXT": text, "OUT": tmp_path / "out.gguf"}
    assert message in refusal(cluster, *(names.get(word, word) for word in arguments.split()))
    assert list(tmp_path.iterdir()) == [text]
