import asyncio
import contextvars
import threading

import pytest

from aioresilient._tasks.loop import LoopTask, run_blocking, run_on_engine
from tests.support.processes import run_python
from tests.support.waiting import async_wait_until

SLOW_TO_STOP = """
        import asyncio, threading
        from aioresilient._tasks.loop import LoopTask, run_blocking
        began = threading.Event()
        async def work():
            try:
                print("began", flush=True)
                began.set()
                await asyncio.sleep(600)
            finally:
                await asyncio.sleep(0.01)
                print("cleaned up")
"""


async def test_work_runs_on_one_private_thread_in_the_callers_context():
    variable = contextvars.ContextVar("variable")
    variable.set("seen")

    async def where():
        return threading.current_thread(), variable.get()

    thread, value = await run_on_engine(where)
    assert (thread.name, value) == ("aioresilient-loop", "seen")
    assert run_blocking(where) == (thread, "seen")


async def test_the_caller_waits_for_clean_up_that_no_second_cancel_cuts_short():
    began, cleaning, may_end, steps = threading.Event(), threading.Event(), threading.Event(), []

    async def work():
        try:
            began.set()
            await asyncio.sleep(600)
        finally:
            cleaning.set()
            await async_wait_until(may_end.is_set)
            steps.append("cleaned up")

    task = asyncio.create_task(run_on_engine(work))
    for event in (began, cleaning):
        await async_wait_until(event.is_set)
        assert task.cancel()
    await asyncio.sleep(0.02)
    may_end.set()
    await asyncio.wait([task])
    assert (task.cancelled(), steps) == (True, ["cleaned up"])


async def test_a_watcher_that_gives_up_leaves_the_work_alone():
    may_end = threading.Event()
    work = LoopTask(lambda: async_wait_until(may_end.is_set))
    work.watch().cancel()
    await asyncio.sleep(0)
    assert not work.block(0)
    may_end.set()
    assert await work.owned() is True


def test_blocking_on_the_loop_itself_is_refused():
    async def nested():
        return run_blocking(lambda: asyncio.sleep(600))

    with pytest.raises(RuntimeError, match="own I/O thread"):
        run_blocking(nested)


def test_an_exit_in_a_users_callback_reaches_the_caller_and_spares_the_loop():
    done = run_python(
        """
        import asyncio, sys
        from aioresilient._tasks.loop import run_blocking
        try:
            run_blocking(lambda: sys.exit(3))
        finally:
            print(run_blocking(lambda: asyncio.sleep(0, "alive")))
        """,
        timeout=30,
    )
    assert (done.returncode, done.stdout) == (3, "alive\n"), done.stderr


def test_ctrl_c_in_any_thread_cancels_blocking_work_and_waits_for_it():
    done = run_python(f"""{SLOW_TO_STOP}
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupter = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
        class Interrupted(LoopTask):
            def block(self, timeout=None):
                if began.wait() and not interrupter.ident:
                    interrupter.start()
                return super().block(timeout)
        try:
            Interrupted(work).owned_blocking()
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert done.stdout == "began\ncleaned up\ninterrupted\n", done.stderr


def test_dropped_work_cleans_up_at_exit():
    done = run_python(f"{SLOW_TO_STOP}\n        LoopTask(work); began.wait()")
    assert (done.stdout, done.stderr) == ("began\ncleaned up\n", "")


SLOW_EXIT = """
        import asyncio, atexit, ctypes
        from aioresilient._tasks.loop import run_blocking
        async def leave_a_timer():
            asyncio.get_running_loop().call_later(0.3, int)
            print("ran")
        # The process lingers after the interpreter has gone, as it does in a library's destructors.
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(600_000), None)
"""


@pytest.mark.parametrize(("before_exit", "at_exit"), [(1, 0), (1, 2), (0, 1)])
def test_a_timer_that_outlives_the_interpreter_does_not_crash_the_exit(before_exit, at_exit):
    done = run_python(f"""{SLOW_EXIT}
        for _ in range({at_exit}):
            atexit.register(run_blocking, leave_a_timer)
        for _ in range({before_exit}):
            run_blocking(leave_a_timer)
    """)
    assert (done.returncode, done.stdout) == (0, "ran\n" * (before_exit + at_exit)), done.stderr


@pytest.mark.parametrize("awaited", [False, True])
def test_work_that_is_slow_to_stop_does_not_crash_the_exit(awaited):
    done = run_python(f"""{SLOW_EXIT}
        from aioresilient._tasks import loop
        loop._EXIT_GRACE = 0.5
        async def work():
            try:
                await asyncio.sleep(600)
            finally:
                await asyncio.sleep(0.8)
        if {awaited}:
            atexit.register(lambda: print(task.block(60)))
        task = loop.LoopTask(work)
        run_blocking(lambda: asyncio.sleep(0))
    """)
    assert (done.returncode, done.stdout) == (0, "True\n" * awaited), done.stderr


def test_a_forked_child_gets_its_own_loop_and_leaves_the_parents_work_alone():
    done = run_python(f"""{SLOW_TO_STOP}
        import os, signal, sys
        parents = LoopTask(work)
        began.wait()
        if os.fork() == 0:
            signal.alarm(60)
            print(run_blocking(lambda: asyncio.sleep(0.001, "child")))
            parents.cancel()
            try:
                parents.block()
            except RuntimeError:
                sys.exit(print("refused"))
        os.wait()
        print(run_blocking(lambda: asyncio.sleep(0.001, "parent")), parents.block(0))
    """)
    assert done.stdout == "began\nchild\nrefused\nparent False\ncleaned up\n", done.stderr
