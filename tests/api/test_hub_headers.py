"""What the Hub is told of us, and what it has us tell the user."""

from aioresilient import Client, __version__
from tests.support.models import MODEL


def test_a_warning_of_the_hub_is_shown_once(hub, caplog):
    hub.add("org/model", MODEL)
    hub.bend(headers={"X-HF-Warning": "anonymous; Please log in."}, when="/resolve/")
    with Client() as client:
        client.start_prefetch("org/model").result()
    assert caplog.messages == [f"{hub.url} says: Please log in."]


def test_the_hub_alone_is_told_who_downloads(hub, monkeypatch):
    hub.add("org/model", MODEL)
    monkeypatch.setenv("HF_HUB_USER_AGENT_ORIGIN", "my-app\r\n1")
    with Client() as client:
        client.start_prefetch("org/model").result()
    for request in hub.requests:
        assert request.headers["X-HF-Download-Counter"] == "1"
        assert request.headers["User-Agent"].startswith(f"aioresilient/{__version__}; python/3.")
        assert request.headers["User-Agent"].endswith("; origin/my-app%0D%0A1")
    assert hub.cdn.requests
    assert not hub.cdn.matching(lambda request: "X-HF-Download-Counter" in request.headers)


def test_a_user_agent_that_is_given_wins(hub):
    hub.add("org/model", MODEL)
    with Client(headers={hub.url: {"user-agent": "mine"}}) as client:
        client.start_prefetch("org/model").result()
    assert {request.headers["User-Agent"] for request in hub.requests} == {"mine"}
