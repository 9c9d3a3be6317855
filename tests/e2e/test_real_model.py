"""A trained dense model, SmolLM2, on two workers."""

import pytest
from conftest import serve
from real_models import RealModel

SMOLLM2 = RealModel("smollm2")


@pytest.fixture(scope="module", autouse=True)
def model_hub():
    SMOLLM2.require_hub()


@pytest.fixture(scope="module")
def float_client(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("float"), SMOLLM2.address, "--precision", "float", "-c", "1024") as cluster:
        yield cluster.client()


@pytest.mark.parametrize("case", SMOLLM2.cases, ids=lambda case: case["messages"][-1]["content"][:20])
def test_float_gives_the_greedy_tokens_of_transformers(float_client, case):
    SMOLLM2.assert_matches_transformers(float_client, case)


def test_fast_gives_a_sensible_answer(tmp_path):
    with serve(tmp_path, SMOLLM2.address, "-c", "1024") as cluster:
        assert "Paris" in cluster.output("prompt", "What is the capital of France?", "--temp", "0", "-n", "48")
