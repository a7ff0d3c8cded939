"""The guarded `from_pretrained`, with the real transformers against the loopback Hub."""

import asyncio
import contextlib
import hashlib
import json
import os
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from aioresilient._retry import now
from aioresilient._store.lock import FileLock
from aioresilient.integrations import _model_lock
from aioresilient.integrations import transformers as guarded
from aioresilient.testing import no_waits
from tests.support.hub import Hub
from tests.support.processes import run_example, run_python
from tests.support.waiting import async_wait_until, wait_until

CONFIG = json.dumps({"model_type": "bert", "hidden_size": 48})
WORDS = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nhello\n"


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture
def hub(hub, transformers, monkeypatch):
    """transformers keeps its first endpoint, and huggingface_hub has slow retries of its own."""
    monkeypatch.setattr(transformers.utils.hub, "_hf_api", None, raising=False)
    sleepless = types.SimpleNamespace(**{**vars(time), "sleep": lambda _: None})
    monkeypatch.setattr("huggingface_hub.utils._http.time", sleepless)
    return hub


@pytest.fixture(params=["blocking", "async"])
def load_config(request, transformers):
    def load_async(*args, **options):
        return asyncio.run(guarded.safe_load_config_with_retry_async(*args, **options))

    with no_waits():
        yield guarded.safe_load_config_with_retry if request.param == "blocking" else load_async


@pytest.fixture
def retries(caplog):
    return lambda: sum("trying again" in message for message in caplog.messages)


@contextlib.contextmanager
def holding_lock(model="org/model", folder=None):
    """As Megatron-Bridge's own loader takes it."""
    name = f".megatron_config_lock_{hashlib.md5(model.encode()).hexdigest()}.lock"
    lock = FileLock(os.path.join(folder or os.environ["HF_HOME"], name))
    assert lock.try_acquire()
    try:
        yield lock
    finally:
        lock.release()


class Loader:
    """Anything with a `from_pretrained`."""

    def __init__(self, action=lambda: "loaded"):
        self.action, self.times = action, []

    def from_pretrained(self, path):
        self.times.append(now())
        return self.action()


def test_a_config_is_loaded_from_the_hub_with_the_callers_keywords(hub, load_config):
    hub.add("org/model", {"config.json": CONFIG}, private=True)
    config = load_config("org/model", token=hub.token, num_hidden_layers=1)
    assert (config.model_type, config.hidden_size, config.num_hidden_layers) == ("bert", 48, 1)


@pytest.mark.parametrize(
    ("name", "options", "case"),
    [
        ("org/absent", {"token": Hub.token}, "not found"),
        ("org/model", {"revision": "v9"}, "not found"),
        ("org/model", {"local_files_only": True}, "not found in the cache"),
        ("org/model", {"subfolder": "vae"}, "no config.json"),
        ("org/bare", {}, "no config.json"),
        ("org/gated", {}, "denied"),
        ("org/disabled", {}, "denied"),
        ("org/model", {"token": "hf_wrong"}, "denied"),
        ("/no/such/folder", {}, "not found"),
    ],
)
def test_not_found_and_denied_fail_at_once(hub, load_config, retries, name, options, case):
    hub.add("org/model", {"config.json": CONFIG})
    hub.add("org/bare", {"README.md": ""})
    hub.add("org/gated", {"config.json": CONFIG}, gated=True)
    hub.add("org/disabled", {"config.json": CONFIG}, disabled=True)
    with pytest.raises(ValueError, match=f"^'{name}' was [^.]*{case}") as raised:
        load_config(name, **options)
    assert raised.value.__cause__ is not None
    assert retries() == 0


def test_a_folder_without_a_config_fails_at_once(load_config, retries, tmp_path):
    with pytest.raises(ValueError, match=r"not found: it has no config\.json"):
        load_config(tmp_path)
    assert retries() == 0


@pytest.mark.parametrize("half", ["", CONFIG[:20], "{}"])
def test_a_half_written_config_is_read_again(load_config, tmp_path, monkeypatch, half):
    (config := tmp_path / "config.json").write_text(half)
    monkeypatch.setattr(guarded._logger, "warning", lambda *_: config.write_text(CONFIG))
    assert load_config(tmp_path).hidden_size == 48


def test_an_outage_is_retried_whatever_its_text_and_the_error_being_handled(hub, load_config):
    hub.add("org/model", {"config.json": CONFIG})
    hub.refuse(503, {"X-Error-Message": "Repository not found: 401 Client Error"})
    try:
        raise PermissionError
    except PermissionError:
        with pytest.raises(ValueError, match="could not be loaded in 3 attempts"):
            load_config("org/model", max_retries=2)


@pytest.mark.parametrize("max_retries", [0, 3])
def test_any_other_error_gets_all_attempts_with_doubling_waits(max_retries):
    loader = Loader(lambda: os.no_such_attribute)
    with no_waits(), pytest.raises(ValueError, match="could not be loaded in") as raised:
        guarded.safe_from_pretrained(loader, "org/model", max_retries=max_retries, base_delay=100)
    assert isinstance(raised.value.__cause__, AttributeError)
    assert len(loader.times) == max_retries + 1
    for n in range(max_retries):
        assert 50 * 2**n <= loader.times[n + 1] - loader.times[n] <= 100 * 2**n + 10


def test_misuse_is_refused_before_any_attempt():
    with pytest.raises(ValueError, match=r"^max_retries must"):
        guarded.safe_from_pretrained(Loader(), "org/model", max_retries=-1)
    with pytest.raises(TypeError, match="such as AutoTokenizer"):
        guarded.safe_from_pretrained("org/model", "org/model")


def test_threads_take_turns_however_they_spell_a_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "blob").touch()
    (folder / "config.json").symlink_to(tmp_path / "blob")
    (tmp_path / "link").symlink_to(folder)
    monkeypatch.chdir(tmp_path)
    spellings = [folder, "model", "./model/", "link", "model/../link/config.json"]
    together = threading.Barrier(2)

    def meet_nobody():
        with pytest.raises(threading.BrokenBarrierError):
            together.wait(0.1)
        together.reset()

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(guarded.safe_from_pretrained, [Loader(meet_nobody)] * 5, spellings))
    assert len(os.listdir(os.environ["HF_HOME"])) == 1


def test_waiting_spends_no_attempt_and_the_variable_moves_the_lock(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MEGATRON_CONFIG_LOCK_DIR", str(tmp_path / "locks"))
    monkeypatch.setattr(_model_lock, "REPORT_AFTER", 0.2)
    loader = Loader()
    with ThreadPoolExecutor() as pool:
        with holding_lock(folder=tmp_path / "locks"):
            waiter = pool.submit(guarded.safe_from_pretrained, loader, "org/model", max_retries=0)
            wait_until(lambda: "Waiting for" in caplog.text)
            assert guarded.safe_from_pretrained(Loader(), "org/other") == "loaded"
            assert not loader.times
        assert waiter.result() == "loaded"


def test_a_frozen_holder_is_named_and_passed(monkeypatch, caplog):
    monkeypatch.setattr(_model_lock, "HOLD_LIMIT", 0.2)
    with holding_lock() as lock:
        assert guarded.safe_from_pretrained(Loader(), "org/model") == "loaded"
        assert f"{lock.holder()} has held" in caplog.text


def test_a_queue_that_moves_is_waited_for_without_limit(monkeypatch):
    seconds = iter(range(0, 10**6, 100))
    monkeypatch.setattr(_model_lock, "monotonic", lambda: next(seconds))
    waiter = _model_lock.ModelLock("org/model")

    def may_load():
        with waiter.try_acquire() as ready:
            return ready

    for _ in range(10):
        with _model_lock.ModelLock("org/model").try_acquire(), ThreadPoolExecutor() as pool:
            assert not pool.submit(may_load).result()
            time.sleep(0.02)  # A tick of the file system's clock.


def test_a_lock_folder_that_cannot_be_made_does_not_stop_the_load(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MEGATRON_CONFIG_LOCK_DIR", str(tmp_path / "file" / "locks"))
    assert guarded.safe_from_pretrained(Loader(), "org/model") == "loaded"
    assert "without a lock" in caplog.text


def test_a_url_is_no_lock_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MEGATRON_CONFIG_LOCK_DIR", "s3://bucket/locks")
    assert guarded.safe_from_pretrained(Loader(), "org/model") == "loaded"
    assert "MEGATRON_CONFIG_LOCK_DIR is ignored: s3://... is a URL" in caplog.text
    assert not os.listdir(tmp_path)
    assert len(os.listdir(os.environ["HF_HOME"])) == 1


def test_a_load_within_a_load_does_not_wait_for_itself(caplog):
    outer = Loader(lambda: guarded.safe_from_pretrained(Loader(), "org/model"))
    assert guarded.safe_from_pretrained(outer, "org/model") == "loaded"
    assert not caplog.messages


async def test_a_cancel_ends_the_wait_for_the_lock(monkeypatch, caplog):
    monkeypatch.setattr(_model_lock, "REPORT_AFTER", 0)
    loader = Loader()
    with holding_lock():
        task = asyncio.create_task(guarded.safe_from_pretrained_async(loader, "org/model"))
        await async_wait_until(lambda: "Waiting for" in caplog.text)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert not loader.times


REMOTE_CODE = """
import os, time
from transformers import PretrainedConfig

os.mkdir("importing")  # Fails if another rank is in here too.
time.sleep(0.1)
os.rmdir("importing")

class TinyConfig(PretrainedConfig):
    model_type = "tiny"
"""
RANKS = """
    import multiprocessing, sys
    from transformers import AutoConfig, AutoTokenizer, BertTokenizer  # Once, not in each rank.
    from aioresilient.integrations.transformers import *

    def rank():
        start.wait()
        config = safe_load_config_with_retry("org/custom", True, max_retries=0)
        tokenizer = safe_from_pretrained(AutoTokenizer, "org/bert", max_retries=0)
        sys.stdout.write(f"{type(config).__name__} {config.width} {tokenizer.encode('hello')}\\n")

    fork = multiprocessing.get_context("fork")
    start = fork.Barrier(8)
    for _ in range(8):
        fork.Process(target=rank).start()
"""


@pytest.mark.timeout(400)
def test_eight_processes_load_remote_code_and_a_tokenizer_from_a_cold_cache(hub, tmp_path):
    config = {"model_type": "tiny", "width": 7, "auto_map": {"AutoConfig": "tiny.TinyConfig"}}
    hub.add("org/custom", {"config.json": json.dumps(config), "tiny.py": REMOTE_CODE})
    hub.add("org/bert", {"config.json": CONFIG, "vocab.txt": WORDS})
    done = run_python(RANKS, cwd=tmp_path, timeout=360)
    assert done.stdout.splitlines() == ["TinyConfig 7 [2, 5, 3]"] * 8, done.stderr
    assert len(hub.file_requests("tiny.py")) == 1


def test_the_example_loads_a_config_and_a_tokenizer(hub):
    hub.add("org/bert", {"config.json": CONFIG, "vocab.txt": WORDS})
    done = run_example("load_on_every_rank.py", "org/bert")
    assert done.stdout == "a bert model, for which 'hello' is [2, 5, 3]\n", done.stderr
