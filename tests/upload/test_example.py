from tests.support.processes import run_example, run_python
from tests.support.uploads import URL


def test_the_example_cannot_lose_the_failure_of_its_last_checkpoint(store):
    store.reject(403, "AccessDenied", when=lambda request: "step-30/weights" in request.path)
    done = run_example("checkpoint_in_background.py", URL)
    assert done.stdout.split() == [f"{URL}step-10/", f"{URL}step-20/"]
    assert done.returncode == 1
    assert "AccessDeniedError" in done.stderr


def test_a_download_imports_nothing_of_uploads(server, tmp_path):
    code = """
        import sys, aioresilient._cli.get
        from aioresilient import sync
        sync.fetch(sys.argv[1], sys.argv[2])
        print([m for m in sys.modules if "upload" in m or "bucket" in m or "sending" in m])
    """
    assert run_python(code, server.put("a", b"a"), tmp_path).stdout == "[]\n"
