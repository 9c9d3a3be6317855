"""The short form of faults.py."""

import pytest
from faults import STREAMS, soak

QUICK = ["kill", "rescale", "short_cut", "kill", "rescale", "short_stop", "kill", "rescale"]


@pytest.mark.parametrize(("family", "members", "slow"), [("kimi-k2", 1, "long_cut"), ("kimi-k3", 2, "long_stop")])
def test_streams_are_the_same_through_faults_and_nothing_leaks(tmp_path, family, members, slow):
    assert soak(tmp_path, family, members, [*QUICK, slow], seed=members, new_tokens=48) >= STREAMS
