from hypothesis import given, settings
from hypothesis import strategies as st

from aioresilient._model.ranges import RangeSet
from aioresilient._model.scheduler import SMALLEST_STEAL, HostSpeed, Scheduler

MiB = 1 << 20
PACE = HostSpeed(rate=10 * MiB, latency=0.03)
positions = st.integers(0, 20)


@settings(max_examples=200)
@given(st.lists(st.tuples(st.booleans(), positions, positions)), positions)
def test_a_range_set_agrees_with_a_set_of_numbers(steps, position):
    ranges, model = RangeSet(), set()
    for adding, start, end in steps:
        (ranges.add if adding else ranges.remove)(start, end)
        (model.update if adding else model.difference_update)(range(start, end))

    def end_from(start):
        return min(set(range(start, 22)) - model)

    assert list(ranges) == [(n, end_from(n)) for n in sorted(model) if n - 1 not in model]
    assert (ranges.total, bool(ranges), ranges.prefix) == (len(model), bool(model), end_from(0))
    first = min((number for number in model if number >= position), default=None)
    assert ranges.first_from(position) == (None if first is None else (first, end_from(first)))


@given(st.integers(0, 64 * MiB), st.randoms(use_true_random=True))
def test_every_byte_is_read_exactly_once_whatever_the_streams_do(size, random):
    scheduler, leases, now = Scheduler(size), [], 0.0
    read = RangeSet([sorted(random.randint(0, size) for _ in range(2))])
    scheduler.skip(read)

    def advance(lease, count):
        before, count = read.total, min(count, lease.end - lease.position)
        read.add(lease.position, lease.position + count)
        lease.position += count
        assert read.total == before + count

    for action in random.choices(["take", "steal", "read", "read", "drop"], k=100):
        now += random.random()
        if action == "take":
            start = random.choice([0, random.randint(0, size)])
            leases += filter(None, [scheduler.take(random.randint(1, 8 * MiB), at_or_after=start)])
        elif action == "steal":
            leases += filter(None, [scheduler.steal(now, PACE)])
        elif leases and action == "read":
            lease = random.choice(leases)
            lease.since = lease.since or now
            advance(lease, random.randint(0, 2 * MiB))
        elif leases:
            scheduler.give_back(leases.pop(random.randrange(len(leases))))
        unread = sum(lease.end - lease.position for lease in leases)
        assert read.total + unread + scheduler.free_bytes == size
        assert scheduler.complete == (read.total == size)

    for lease in [*leases, *iter(lambda: scheduler.take(8 * MiB), None)]:
        advance(lease, size)
    assert (read.prefix, scheduler.complete) == (size, True)


def test_the_lowest_bytes_go_first_and_no_crumb_is_left():
    scheduler = Scheduler(320)
    first, second, last = (scheduler.take(100) for _ in range(3))
    assert (second.start, last.end, scheduler.take(100)) == (100, 320, None)
    scheduler.give_back(last)
    first.position = 40
    scheduler.give_back(first)
    again = scheduler.take(100)
    assert (again.start, again.end) == (40, 100)


def reading(scheduler, length, done):
    lease = scheduler.take(length)
    lease.since, lease.position = 0.0, lease.position + done
    return lease


def test_a_thief_takes_the_slowest_tail_so_that_both_end_together():
    scheduler = Scheduler(64 * MiB)
    quick, slow = reading(scheduler, 32 * MiB, 10 * MiB), reading(scheduler, 32 * MiB, MiB)
    assert scheduler.has_work(1, PACE)
    theft = scheduler.steal(1, PACE)
    assert (quick.end, slow.end, theft.end) == (32 * MiB, theft.start, 64 * MiB)
    thief_needs = PACE.latency + (theft.end - theft.start) / PACE.rate
    assert abs((slow.end - slow.position) / MiB - thief_needs) < 0.001


def test_no_theft_of_what_is_unjudged_nearly_done_or_tiny():
    unanswered, nearly_done, tiny = Scheduler(MiB), Scheduler(12 * MiB), Scheduler(SMALLEST_STEAL)
    unanswered.take(MiB)
    reading(nearly_done, 12 * MiB, 10 * MiB)
    reading(tiny, SMALLEST_STEAL, 1)
    for scheduler in (unanswered, nearly_done, tiny):
        assert (scheduler.has_work(1, PACE), scheduler.steal(1, PACE)) == (False, None)
