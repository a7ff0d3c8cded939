"""Unedited programs under `aioresilient run`. scripts/test-hubs runs this on older releases."""

import hashlib
import importlib.util
import json
import os
import sys
import textwrap
from pathlib import Path

import huggingface_hub
import pytest

from aioresilient._store.leftovers import inspect
from tests.support.data import KiB, MiB, blob, read_tree
from tests.support.messages import corrupt
from tests.support.models import MODEL, WEIGHTS, beginnings, held
from tests.support.processes import run_cli, run_python, start_cli
from tests.support.waiting import wait_until

OLD_HUB = huggingface_hub.__version__.startswith("0.")
HAS_TQDM_CLASS = tuple(map(int, huggingface_hub.__version__.split(".")[:2])) >= (1, 1)
PRELUDE = "import json, os, sys\nfrom huggingface_hub import hf_hub_download, snapshot_download\n"
GET_WEIGHTS = f"print(hf_hub_download('org/model', '{WEIGHTS}'))"


def command(code, *arguments):
    return "run", "--", sys.executable, "-c", PRELUDE + textwrap.dedent(code), *arguments


def run(code, *arguments, **options):
    done = run_cli(*command(code, *arguments), **options)
    assert done.returncode == 0, done.stderr
    return done


def by_engine(hub, path=WEIGHTS):
    """huggingface_hub asks for no bounded range."""
    requests = hub.file_requests(path)
    return bool(requests) and all(request.range and request.range[1] for request in requests)


@pytest.fixture
def repo(hub):
    return hub.add("org/model", MODEL)


@pytest.fixture(autouse=True)
def _no_bars(monkeypatch, _isolated_environment):
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def test_a_snapshot_lands_as_huggingface_hub_would_leave_it(hub, repo, hub_cache, tmp_path):
    code = """
        print(snapshot_download("org/model", local_dir=sys.argv[1]))
        print(snapshot_download("org/model"))
        print(snapshot_download("org/model", local_files_only=True))
        from huggingface_hub import scan_cache_dir
        assert not scan_cache_dir().warnings
    """
    done = run(code, tmp_path / "local")

    snapshot = hub_cache / "models--org--model/snapshots" / repo.sha
    assert done.stdout.split() == [str(tmp_path / "local"), str(snapshot), str(snapshot)]
    assert done.stderr == ""
    assert read_tree(snapshot) == read_tree(tmp_path / "local") == MODEL
    assert os.readlink(snapshot / WEIGHTS) == f"../../blobs/{repo.etag(WEIGHTS)}"
    assert by_engine(hub)
    assert not [*hub_cache.rglob(".aioresilient"), *tmp_path.rglob(".aioresilient")]


def test_a_hit_loads_no_engine_and_marks_the_revision_as_used(hub, repo, hub_cache):
    assert run_cli("get", "org/model").returncode == 0
    snapshot = hub_cache / "models--org--model/snapshots" / repo.sha
    os.utime(snapshot, (1, 1))
    hub.reset()

    run("""
        hf_hub_download("org/model", "pooling/config.json")
        assert not {"aioresilient._engine", "aioresilient._api", "uvloop"} & set(sys.modules)
    """)

    assert not hub.file_requests()
    assert snapshot.stat().st_mtime > 1


def test_force_download_and_a_new_commit_replace_the_file(hub, repo, tmp_path):
    old, newer = repo.sha, blob(3 * MiB)[::-1]
    repo.commit({WEIGHTS: newer})
    code = f"""
        def get(**options):
            return hf_hub_download("org/model", "{WEIGHTS}", **options)

        get(local_dir=sys.argv[1], revision="{old}")
        get(local_dir=sys.argv[1])
        with open(get(), "r+b") as damaged:
            damaged.write(b"damage")
        print(get(force_download=True))
    """
    cached = Path(run(code, tmp_path).stdout.strip())

    assert cached.read_bytes() == (tmp_path / WEIGHTS).read_bytes() == newer
    assert by_engine(hub)


def test_a_preferred_mirror_gives_what_it_has_and_gets_no_token(hub, server):
    files = {name: blob(3 * MiB, name) for name in ("right.bin", "wrong.bin", "a.bin", "b.bin")}
    hub.add("org/model", files, private=True)
    server.put("/m/org/model/right.bin", files["right.bin"])
    server.put("/m/org/model/wrong.bin", files["right.bin"])
    variables = {
        "AIORESILIENT_MIRRORS": f"{server.url}/m/{{repo}}",
        "AIORESILIENT_PREFER_MIRRORS": "1",
        "HF_TOKEN": hub.token,
    }

    done = run("print(snapshot_download('org/model'))", env=variables)

    assert read_tree(Path(done.stdout.strip())) == files
    assert not hub.file_requests("right.bin")
    assert {request.headers.get("Authorization") for request in server.requests} == {None}
    assert done.stderr.count("No mirror gave") == 1


def test_no_warning_comes_for_each_file(hub, tmp_path):
    hub.add("org/model", {name: blob(MiB, name) for name in ("a.bin", "b.bin")})
    variables = {"AIORESILIENT_MIRRORS": f"{tmp_path}/{{repo}}", "AIORESILIENT_PREFER_MIRRORS": "1"}

    done = run("snapshot_download('org/model')", env=variables)

    assert [line[:14] for line in done.stderr.splitlines()] == ["No mirror gave"]


def test_the_token_reaches_the_hub_alone_and_an_expired_url_is_renewed(hub):
    hub.add("org/model", MODEL, private=True)

    def expire(request, reply):
        hub.cdn.expire()
        reply.cut_after = 64 * KiB

    hub.cdn.bend(expire, times=1)

    done = run(f"print(snapshot_download('org/model', token='{hub.token}'))")

    assert (read_tree(done.stdout.strip()), done.stderr) == (MODEL, "")
    assert by_engine(hub)
    assert 403 in {request.status for request in hub.cdn.requests}
    assert not any("Authorization" in request.headers for request in hub.cdn.requests)


def test_a_xet_file_comes_by_the_engine_from_the_commit_that_was_looked_up(hub):
    pytest.importorskip("hf_xet")
    files = {WEIGHTS: MODEL[WEIGHTS], "small.bin": blob(KiB)}
    repo = hub.add("org/model", files, gated=True)

    def in_xet(request, reply):
        reply.headers["X-Xet-Hash"] = hashlib.sha256(request.path.encode()).hexdigest()
        reply.headers["X-Xet-Refresh-Route"] = f"{hub.url}/xet-read-token"
        repo.commit({request.path.rpartition("/")[2]: b"The branch has moved."})

    hub.bend(in_xet, when="/resolve/main/")
    code = "for name in sys.argv[1:]: print(hf_hub_download('org/model', name))"

    done = run(code, *files, env={"HF_HUB_DISABLE_XET": None, "HF_TOKEN": hub.token})

    assert [Path(path).read_bytes() for path in done.stdout.split()] == list(files.values())
    assert done.stderr == ""
    assert by_engine(hub)
    assert not hub.matching("xet-read-token")


@pytest.mark.parametrize("then", ["run", "get"])
def test_a_killed_download_resumes(hub, repo, hub_cache, then):
    def saved():
        journals = hub_cache.glob("*/.aioresilient/*.journal")
        return sum(inspect(str(path.with_suffix(""))).checkpoint.total for path in journals)

    with held(hub.cdn, after=512 * KiB), start_cli(*command(GET_WEIGHTS)):
        wait_until(lambda: saved() >= 512 * KiB)
    hub.reset()

    done = run(GET_WEIGHTS) if then == "run" else run_cli("get", f"org/model/{WEIGHTS}")

    assert Path(done.stdout.strip()).read_bytes() == MODEL[WEIGHTS]
    assert beginnings(hub) == 0


def test_failures_are_the_errors_of_huggingface_hub_and_cache_nothing(hub, hub_cache):
    hub.add("org/model", {"wrong.bin": blob(KiB), "gone.bin": blob(2 * KiB), "wrong.json": "[]"})
    hub.add("org/gated", MODEL, gated=True)
    hub.cdn.bend(corrupt, when="wrong.bin")
    hub.bend(corrupt, when=lambda request: "resolve-cache" in request.path)
    hub.cdn.refuse(404, when="gone.bin")
    code = """
        for repo, name in json.loads(sys.argv[1]):
            try:
                hf_hub_download(repo, name)
            except Exception as error:
                print(type(error).__name__.removeprefix("Remote"), str(error).split()[0])
    """
    names = ("absent", "gone.bin", "wrong.bin", "wrong.json")
    calls = [("org/gated", WEIGHTS), *(("org/model", name) for name in names)]

    assert run(code, json.dumps(calls)).stdout.splitlines() == [
        "GatedRepoError 401",
        "EntryNotFoundError 404",
        f"HfHubHTTPError {'404' if OLD_HUB else 'Client'}",
        "OSError Consistency",
        "OSError Consistency",
    ]
    assert not [path for path in hub_cache.glob("*/blobs/*") if path.stat().st_size]


def test_what_only_huggingface_hub_can_fetch_is_checked_too(hub, hub_cache):
    files = {"good.bin": blob(3 * MiB), "wrong.bin": blob(4 * MiB)}
    repo = hub.add("org/model", files)
    hub.cdn.refuse(451, when=lambda request: "X-Amzn-Trace-Id" not in request.headers)  # Ours.
    hub.cdn.bend(corrupt, when="wrong.bin")

    done = run_cli(*command("for name in sys.argv[1:]: hf_hub_download('org/model', name)", *files))

    assert "Leaving good.bin to huggingface_hub's own downloader" in done.stderr
    assert "OSError: Consistency check failed: wrong.bin" in done.stderr
    assert read_tree(hub_cache / "models--org--model/blobs") == {
        repo.etag("good.bin"): files["good.bin"]
    }


def test_small_files_cost_no_more_requests_and_the_engine_mends_their_failures(hub):
    hub.add("org/model", files := {name: name.encode() for name in ("a.json", "b.json", "c.json")})
    hub.refuse(503, when=lambda r: r.method == "GET" and "b.json" in r.path, times=2)
    hub.bend(corrupt, when=lambda r: r.method == "GET" and "c.json" in r.path, times=2)
    code = """
        hf_hub_download("org/model", "a.json")
        assert "aioresilient._engine" not in sys.modules
        print(snapshot_download("org/model"))
    """
    assert read_tree(run(code).stdout.strip()) == files
    assert len(hub.file_requests("a.json")) == 1


def test_a_file_that_cannot_fit_is_enospc_before_any_byte(hub, repo):
    hub.bend(headers={"X-Linked-Size": 1 << 60}, when="/resolve/")

    done = run_cli(*command(GET_WEIGHTS))

    assert "OSError: [Errno 28] " in done.stderr
    assert not hub.file_requests()


def test_a_mirror_whose_etags_are_no_digests_is_checked_by_its_listing(hub, repo):
    hub.mirror = True

    def own_etag(request, reply):
        reply.headers["ETag"] = f'"{hashlib.sha1(reply.whole).hexdigest()}"'

    hub.bend(own_etag, when="/resolve/")
    hub.bend(corrupt, when=lambda r: r.method == "GET" and "tokenizer" in r.path, times=1)

    done = run("print(snapshot_download('org/model'))")

    assert read_tree(done.stdout.strip()) == MODEL
    assert by_engine(hub)


def test_the_bars_of_huggingface_hub_show_every_byte(hub, repo):
    env = {"HF_HUB_DISABLE_PROGRESS_BARS": None, "TQDM_POSITION": -1, "TQDM_MININTERVAL": 0}

    done = run(GET_WEIGHTS, env=env)

    assert f"{WEIGHTS}: 100%" in done.stderr
    assert "3.15M/3.15M" in done.stderr


@pytest.mark.skipif(not HAS_TQDM_CLASS, reason="hf_hub_download takes no tqdm_class")
def test_a_tqdm_class_counts_the_bytes_and_can_stop_the_download(hub, repo):
    code = f"""
        from tqdm import tqdm

        class Stop(tqdm):
            def update(self, n):
                raise InterruptedError

        class Count(tqdm):
            def close(self):
                if self.unit == "B" and not self.disable:
                    print(self.n, self.total)
                self.disable = True

        try:
            hf_hub_download("org/model", "{WEIGHTS}", tqdm_class=Stop)
        except InterruptedError:
            snapshot_download("org/model", tqdm_class=Count)
    """
    hub.cdn.bend(stall_after=MiB, times=1)

    total = sum(map(len, MODEL.values()))
    assert set(run(code).stdout.splitlines()) == {f"{total} {total}"}


def test_threads_share_one_client_and_a_worker_can_take_their_calls(hub):
    files = {f"{number}.bin": blob(3 * MiB + number) for number in range(8)}
    hub.add("org/model", files)
    code = """
        from aioresilient._workers import machine, process
        machine.is_starved = lambda: True
        spawn = process._spawn
        process._spawn = lambda *arguments: print("worker") or spawn(*arguments)
        print(snapshot_download("org/model"))
    """
    *workers, snapshot = run(code, env={"AIORESILIENT_WORKERS": None}).stdout.split()

    assert (workers, read_tree(snapshot)) == (["worker"], files)
    assert all(by_engine(hub, name) for name in files)


@pytest.mark.parametrize("installed", ["before", "after"])
def test_install_reaches_this_process_and_its_children(hub, tmp_path, installed):
    ways = ("here", "fork", "spawn", "subprocess") if installed == "after" else ("here",)
    hub.add("org/model", {f"{way}.bin": blob(3 * MiB + len(way) + n) for n, way in enumerate(ways)})
    (tmp_path / "program.py").write_text(
        textwrap.dedent(f"""
            import multiprocessing, subprocess, sys
            {"import huggingface_hub.file_download" if installed == "after" else ""}

            def get(way):
                from huggingface_hub import hf_hub_download
                hf_hub_download("org/model", way + ".bin")

            if __name__ == "__main__" and sys.argv[1:]:
                get(sys.argv[1])
            elif __name__ == "__main__":
                from aioresilient.integrations.huggingface_hub import install
                install()
                install()
                assert ("huggingface_hub" in sys.modules) == {installed == "after"}
                get("here")
                for way in {ways[1:3]}:
                    child = multiprocessing.get_context(way).Process(target=get, args=[way])
                    child.start()
                    child.join()
                for way in {ways[3:]}:
                    subprocess.run([sys.executable, __file__, way], check=True)
        """)
    )

    done = run_python(
        "import os, sys; os.execv(sys.executable, [sys.executable, 'program.py'])", cwd=tmp_path
    )

    assert (done.returncode, done.stderr) == (0, "")
    assert [way for way in ways if not by_engine(hub, f"{way}.bin")] == []


@pytest.mark.recent_hub
def test_from_pretrained_loads_a_model_that_the_engine_has_fetched(hub):
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        pytest.skip("it needs torch and transformers")
    import numpy
    from safetensors.numpy import save

    embeddings = numpy.arange(30_000 * 24, dtype="float32").reshape(30_000, 24)
    config = {"model_type": "bert", "vocab_size": 30_000, "hidden_size": 24, "num_hidden_layers": 1}
    weights = save({"embeddings.word_embeddings.weight": embeddings}, {"format": "pt"})
    hub.add("org/model", {"config.json": json.dumps(config), WEIGHTS: weights})
    code = """
        from transformers import AutoModel
        print(AutoModel.from_pretrained("org/model").get_input_embeddings().weight[-1, -1].item())
    """

    assert float(run(code).stdout) == embeddings[-1, -1]
    assert by_engine(hub)


MISFIT = """
    from huggingface_hub import file_download
    own = file_download._download_to_tmp_and_move
    file_download._download_to_tmp_and_move = lambda **given: own(**given)
"""
OWN_CLIENT = """
    import huggingface_hub.utils._http as http
    if hasattr(http, "set_client_factory"):
        http.set_client_factory(lambda: http.default_client_factory())
    else:
        http.configure_http_backend(lambda: http._default_backend_factory())
"""


@pytest.mark.parametrize(
    ("setup", "reason"),
    [(MISFIT, "its _download_to_tmp_and_move takes no"), (OWN_CLIENT, "HTTP client of its own")],
    ids=["another signature", "the program's own client"],
)
def test_what_does_not_fit_gets_one_warning_and_its_own_downloader(hub, repo, setup, reason):
    code = """
    from aioresilient.integrations.huggingface_hub import install
    from huggingface_hub import snapshot_download
    install()
    print(snapshot_download("org/model", max_workers=1))
    """
    done = run_python(setup + code)

    assert read_tree(done.stdout.strip()) == MODEL
    assert done.stderr.count(reason) == 1
    assert [request.range for request in hub.file_requests(WEIGHTS)] == [None]


def test_a_file_beyond_the_first_page_of_its_folder_is_checked_too(hub):
    hub.add("org/model", {f"{n:04}.txt": b"right" for n in range(1001)} | {"last.txt": b"last"})
    hub.mirror = True
    hub.bend(corrupt, when=lambda r: r.method == "GET" and "last.txt" in r.path, times=1)

    done = run("print(hf_hub_download('org/model', 'last.txt'))")

    assert Path(done.stdout.strip()).read_bytes() == b"last"
