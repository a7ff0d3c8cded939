import random

import pytest

from aioresilient._requests.adaptive_limit import START, AdaptiveLimit, Meter

TICK = 0.025


def simulate(growth, throughput, seconds, *, start=0.0, noise=0.0, loop_rate=1e12):
    """The limit at each tick, on a link whose throughput is a function of it."""
    chance, moved, limits = random.Random(1), 0, []
    for tick in range(int(seconds / TICK)):
        moved += int(throughput(growth.limit) * TICK * (1 + chance.uniform(-noise, noise)))
        meter = Meter(start + tick * TICK, moved, busy=moved / loop_rate)
        growth.observe(meter, latency=0.03, wanted=True)
        limits.append(growth.limit)
    return limits


def usual(limits):
    return max(set(limits), key=limits.count)


@pytest.mark.parametrize("noise", [0, 0.15])
def test_capped_connections_reach_the_ceiling_within_half_a_second(noise):
    assert simulate(AdaptiveLimit(128), lambda limit: limit * 20e6, 0.5, noise=noise)[-1] == 128


@pytest.mark.parametrize("noise", [0, 0.1])
def test_growth_stops_where_the_link_is_full(noise):
    limits = simulate(AdaptiveLimit(512), lambda limit: min(limit, 64) * 20e6, 60, noise=noise)
    assert usual(limits) == 64
    assert limits.count(64) > 0.95 * len(limits)


def test_a_fat_pipe_gets_few_connections():
    assert usual(simulate(AdaptiveLimit(128), lambda limit: 1e9, 30)) < START


def test_no_rise_is_tried_while_the_loop_is_busy():
    limits = simulate(AdaptiveLimit(128), lambda limit: 1e9, 30, loop_rate=1.2e9)
    assert max(limits) == START
    assert usual(limits) < START


def after_a_busy_start(throughput, load):
    """The limits of the first second, of which 0.1 s are slow and busy with starting."""
    growth, moved, busy, limits = AdaptiveLimit(128), 0, 0.0, []
    for tick in range(int(1 / TICK)):
        starting = tick * TICK < 0.1
        moved += int(throughput(growth.limit) * TICK * (0.5 if starting else 1))
        busy += TICK * (0.6 if starting else load(growth.limit))
        growth.observe(Meter(tick * TICK, moved, busy), latency=0.03, wanted=True)
        limits.append(growth.limit)
    return limits


def test_the_end_of_a_slow_start_is_not_taken_for_the_gain_of_a_rise():
    limits = after_a_busy_start(lambda limit: 6e8, lambda limit: 0.72)
    assert max(limits) == START
    assert limits[-1] < START


def test_a_busy_start_does_not_hold_capped_connections_back():
    limits = after_a_busy_start(lambda limit: limit * 20e6, lambda limit: limit / 160)
    assert min(limits) == START
    assert limits[int(0.5 / TICK)] == 128


def test_a_rise_stays_within_what_the_loop_has_time_for():
    limits = simulate(AdaptiveLimit(128), lambda limit: min(limit * 20e6, 8e8), 30, loop_rate=8e8)
    assert 32 <= usual(limits) == max(limits) <= 40


def test_fewer_connections_are_not_kept_if_they_bring_less():
    assert usual(simulate(AdaptiveLimit(128), lambda limit: min(limit, START) * 20e6, 30)) == START


def test_a_link_that_improves_is_noticed():
    growth = AdaptiveLimit(128)
    simulate(growth, lambda limit: 1e7, 10)
    assert simulate(growth, lambda limit: limit * 1e7, 35, start=10)[-1] == 128


def test_a_burst_of_refusals_caps_a_host_at_what_it_still_serves():
    growth = AdaptiveLimit(128)
    for others in range(START - 1, 1, -1):
        growth.note_refusal(0.0, others)
    growth.rise_without_trial(0.5, latency=0.03)
    assert growth.allowed(0.9) == 2


@pytest.mark.parametrize("outage", [0.1, 3, 600])
def test_two_seconds_after_the_last_refusal_nothing_is_left_of_an_outage(outage):
    growth = AdaptiveLimit(128)
    simulate(growth, lambda limit: limit * 20e6, 1)
    for tick in range(int(outage / TICK)):
        growth.note_refusal(1 + tick * TICK, others=0)
    assert [growth.allowed(1 + outage + later) for later in (0.5, 2, 1e6)] == [1, 128, 128]


@pytest.mark.parametrize("ceiling", [1, 3, 20])
def test_the_ceiling_holds(ceiling):
    growth = AdaptiveLimit(ceiling)
    growth.rise_without_trial(0, latency=0.03)
    assert max(simulate(growth, lambda limit: limit * 20e6, 10)) == ceiling
