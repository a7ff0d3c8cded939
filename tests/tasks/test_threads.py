"""Calls in threads, one by one and in batches. None may outlive its task."""

import asyncio
import contextvars
import functools
import gc
import os
import threading

import anyio
import pytest

from aioresilient._tasks import threads
from aioresilient._tasks.batch import Batcher
from aioresilient._tasks.loop import run_on_engine
from aioresilient._tasks.threads import ThreadPool, stop_if_cancelled
from tests.support.processes import run_python
from tests.support.waiting import async_wait_until, wait_until


class Gate:
    """A blocking call that goes on when the test says so."""

    def __init__(self, then=lambda: None):
        self.entered, self.open, self._then = threading.Event(), threading.Event(), then

    def __call__(self):
        self.entered.set()
        self.open.wait(60)
        return self._then()

    async def occupied(self, run):
        task = asyncio.ensure_future(run(self))
        await async_wait_until(self.entered.is_set)
        return task


def call_each(functions):
    return [function() for function in functions]


@pytest.fixture(params=["alone", "batched"])
def run(request):
    workers = ThreadPool("test", 1)
    return workers.run if request.param == "alone" else Batcher(workers, call_each).run


@pytest.fixture
def _soon_stuck(monkeypatch):
    monkeypatch.setattr(threads, "STUCK_AFTER", 0.02)


async def turns(count=20):
    for _ in range(count):
        await asyncio.sleep(0)


async def test_results_and_errors_come_back(run):
    assert await run(threading.get_ident) != threading.get_ident()
    with pytest.raises(ZeroDivisionError):
        await run(lambda: 1 / 0)
    with pytest.raises(RuntimeError, match="StopIteration"):
        await run(iter([]).__next__)


async def test_a_write_lands_before_its_cancelled_task_closes_the_file(run, tmp_path):
    descriptor = os.open(tmp_path / "file", os.O_WRONLY | os.O_CREAT)
    gate = Gate(lambda: os.pwrite(descriptor, b"late", 0))

    async def write(function):
        try:
            await run(function)
        finally:
            os.close(descriptor)

    task = await gate.occupied(write)
    for _ in range(3):
        assert task.cancel()
        await turns()
    gate.open.set()
    await asyncio.wait([task])
    assert task.cancelled()
    assert (tmp_path / "file").read_bytes() == b"late"


async def test_a_cancelled_anyio_scope_waits_too_and_without_spinning(run):
    gate, scope = Gate(), anyio.CancelScope()

    async def scoped(function):
        with scope:
            await run(function)

    task = await gate.occupied(scoped)
    scope.cancel()
    await turns(100)
    assert task.cancelling() == 1
    gate.open.set()
    await task
    assert scope.cancelled_caught


@pytest.mark.usefixtures("_soon_stuck")
@pytest.mark.parametrize("queued_for", [0, 0.05])
async def test_a_call_that_is_cancelled_in_the_queue_never_starts(run, queued_for):
    gate, made = Gate(), []
    blocker = await gate.occupied(run)
    queued = asyncio.ensure_future(run(lambda: made.append("cancelled")))
    neighbour = asyncio.ensure_future(run(lambda: made.append("neighbour")))
    await asyncio.sleep(queued_for)
    queued.cancel()
    await asyncio.wait([queued])
    gate.open.set()
    await asyncio.gather(blocker, neighbour)
    assert made == ["neighbour"]


@pytest.mark.usefixtures("_soon_stuck")
async def test_a_stuck_call_is_left_behind_and_its_result_undone_later():
    gate, undone = Gate(lambda: "descriptor"), []
    task = await gate.occupied(functools.partial(ThreadPool("test", 1).run, undo=undone.append))
    task.cancel()
    await asyncio.wait([task])
    assert not undone
    gate.open.set()
    assert await async_wait_until(lambda: undone) == ["descriptor"]


async def test_a_caller_whose_calls_are_stuck_holds_up_no_other_and_takes_no_more_threads():
    workers, gates = ThreadPool("test", 2), [Gate() for _ in range(6)]
    stuck = asyncio.ensure_future(run_on_engine(lambda: asyncio.gather(*map(workers.run, gates))))
    await async_wait_until(gates[1].entered.is_set)
    assert await asyncio.wait_for(run_on_engine(lambda: workers.run(int)), 30) == 0
    assert sum(gate.entered.is_set() for gate in gates) == 2
    for gate in gates:
        gate.open.set()
    await stuck


async def test_a_callers_stuck_clean_ups_are_waited_for_once_between_them(monkeypatch):
    workers, gate, limits = ThreadPool("test", 1), Gate(), []
    wait = threads.wait_through_cancels
    monkeypatch.setattr(threads, "STUCK_AFTER", 0.5)
    monkeypatch.setattr(
        threads, "wait_through_cancels", lambda f, limit: limits.append(limit) or wait(f, limit)
    )

    async def clean_up():
        for _ in range(3):
            await workers.finish(gate)

    await run_on_engine(clean_up)
    gate.open.set()
    assert limits == pytest.approx([0.5, 0.1, 0.1])


async def test_several_tasks_of_a_caller_may_wait_for_one_call(caplog):
    async def wait_together():
        future = asyncio.ensure_future(turns())
        await asyncio.gather(*(threads.wait_unless_stuck(future) for _ in range(2)))

    await run_on_engine(wait_together)
    assert not caplog.messages


async def test_the_error_of_a_cancelled_call_is_not_logged(run, caplog):
    gate = Gate(lambda: 1 / 0)
    task = await gate.occupied(run)
    task.cancel()
    await turns()
    gate.open.set()
    await asyncio.wait([task])
    del task
    gc.collect()
    assert "ZeroDivisionError" not in caplog.text


async def test_a_long_call_can_notice_its_cancel():
    gate, noticed = Gate(), []

    def long(first):
        first()
        try:
            wait_until(stop_if_cancelled)
        except asyncio.CancelledError:
            noticed.append(True)
            raise

    gate.open.set()
    task = await gate.occupied(functools.partial(ThreadPool("test", 1).run, long))
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), noticed) == (True, [True])


async def test_no_cancel_skips_clean_up():
    workers, gate, cleaned = ThreadPool("test", 1), Gate(), []
    blocker = await gate.occupied(workers.run)
    task = asyncio.create_task(workers.finish(cleaned.append, True))
    await turns()
    task.cancel()
    await turns()
    gate.open.set()
    await asyncio.wait([task, blocker])
    assert (task.cancelled(), cleaned) == (True, [True])


async def test_threads_grow_to_the_limit_see_the_context_and_leave_when_idle(monkeypatch):
    monkeypatch.setattr(threads, "_IDLE_EXIT", 0.01)
    workers, three = ThreadPool("test", 3), threading.Barrier(3, timeout=60)
    variable = contextvars.ContextVar("variable")
    variable.set("seen")

    def meet():
        three.wait()
        return threading.current_thread()

    used = set(await asyncio.gather(*(workers.run(meet) for _ in range(9))))
    await async_wait_until(lambda: not any(thread.is_alive() for thread in used))
    assert await workers.run(variable.get) == "seen"


async def test_a_thread_that_cannot_start_is_an_error_not_a_hang(run, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(RuntimeError, match="new thread"):
            await asyncio.wait_for(run(int), 10)
    assert await run(int) == 0


async def test_items_share_batches_but_not_failures():
    batches, error = [], KeyError()

    def batch(items):
        batches.append(len(items))
        return [error if item == 7 else item for item in items]

    batcher = Batcher(ThreadPool("test", 1), batch)
    outcomes = await asyncio.gather(*map(batcher.run, range(100)), return_exceptions=True)
    assert outcomes == [*range(7), error, *range(8, 100)]
    assert len(batches) < 10


def test_workers_serve_a_forked_child_and_a_stuck_one_does_not_hang_the_exit():
    done = run_python("""
        import asyncio, os, signal, threading
        from aioresilient._tasks.threads import ThreadPool
        workers = ThreadPool("test", 1)
        async def stick():
            workers.start(threading.Event().wait)
        asyncio.run(stick())
        if os.fork() == 0:
            signal.alarm(60)
            print(asyncio.run(workers.run(str, "child")))
        else:
            os.wait()
    """)
    assert (done.returncode, done.stdout) == (0, "child\n"), done.stderr
