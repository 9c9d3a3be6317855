"""How a worker holds its weights, and what happens when their file is cut short."""

import os
import resource
import shutil

from conftest import Cluster, serve_file, wait_until, write_cluster_file

PROMPT = ["prompt", "hello", "-n", "8", "--temp", "0"]


def cluster_of(folder, tiny_model, load):
    model = shutil.copy(tiny_model, folder)
    return model, {"model": model, "context": 256, "nodes": [{"workers": 2, "threads": 1, "load": load}]}


def test_weights_that_were_read_outlive_their_file(tmp_path, tiny_model):
    model, config = cluster_of(tmp_path, tiny_model, "read")
    with serve_file(tmp_path, config) as cluster:
        before = cluster.output(*PROMPT)
        os.truncate(model, 100_000)
        assert cluster.output(*PROMPT) == before
        limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
        if limit == resource.RLIM_INFINITY or limit > os.path.getsize(tiny_model):
            assert all(worker["locked_bytes"] == worker["weight_bytes"] for worker in cluster.status()["workers"])


def test_a_mapped_file_that_is_cut_short_is_named(tmp_path, tiny_model):
    model, config = cluster_of(tmp_path, tiny_model, "mmap")
    cluster = Cluster(tmp_path, [write_cluster_file(tmp_path, config | {"worker_timeout": "2s"})])
    try:
        cluster.wait_until_ready()
        os.truncate(model, 100_000)
        result = cluster.run(*PROMPT)
        assert result.returncode == 1
        assert model in result.stderr
        wait_until(lambda: f"{model} can no longer be read" in cluster.log.read_text())
    finally:
        cluster.process.terminate()
        cluster.process.wait()
