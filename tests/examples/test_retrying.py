from pathlib import Path

from tests.support.environment import dead_url
from tests.support.processes import Child

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_retry_http_rides_out_a_503(server):
    server.refuse(503, times=2)
    with Child([EXAMPLES / "retry_http.py", server.put("/a", b"hello")]) as child:
        stdout, stderr = child.communicate(timeout=120)
    assert stdout == "hello\n", stderr
    assert stderr.count("HTTPStatusError; waiting") == 2


def test_check_urls_reports_every_url_and_keeps_to_its_limit(server):
    urls = [server.put(f"/{number}", b"") for number in range(30)]
    server.bend(delay=0.02)
    server.refuse(503, times=1)
    with Child([EXAMPLES / "check_urls.py"]) as child:
        stdout, stderr = child.communicate("\n".join([*urls, "", dead_url()]), timeout=120)
    expected = [*(f"200 {url}" for url in urls), f"ConnectError {dead_url()}"]
    assert sorted(stdout.splitlines()) == sorted(expected), stderr
    assert server.connections <= 8
