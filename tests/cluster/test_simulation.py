"""The plan in the benchmarks' simulated network. Time is virtual, so the figures are exact."""

import pytest

from benchmarks.harness.simulation import Network, Scenario, simulate

CALLS_A_SECOND = 1000


def test_transfers_share_a_link_and_leave_none_of_it_idle():
    network = Network({"fast": 100, "slow": 20, "other": 1000})
    network.start("fast", "slow", 40, "to slow")
    network.start("fast", "other", 80, "to other")
    assert list(network.advance(0.9)) == []
    assert list(network.advance(0.1)) == ["to other"]
    assert list(network.advance(0.9)) == []
    assert list(network.advance(0.1)) == ["to slow"]


@pytest.mark.parametrize("nodes", [10, 100, 1000])
def test_stragglers_and_deaths_leave_the_rest_near_the_bound(nodes):
    share = max(0.02, 1 / nodes)
    scenario = Scenario(nodes=nodes, calls_a_second=CALLS_A_SECOND, stragglers=share, deaths=share)
    outcome = simulate(scenario)
    assert 1 <= outcome.healthy / scenario.bound <= 1.5
    assert 1 <= outcome.everyone / scenario.straggler_bound <= 1.5
    assert 1 <= outcome.origin_copies <= 1.05
    assert outcome.driver_busy < 0.5


def test_one_node_that_holds_everything_replaces_the_origin():
    scenario = Scenario(nodes=100, calls_a_second=CALLS_A_SECOND, seeds=1)
    outcome = simulate(scenario)
    assert outcome.origin_copies == 0
    assert outcome.everyone / scenario.bound <= 1.25


def test_a_slow_driver_would_show():
    scenario = Scenario(nodes=10, calls_a_second=20)
    assert simulate(scenario).everyone / scenario.bound > 2
