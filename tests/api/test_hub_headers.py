"""What the Hub is told of us, and what it has us tell the user."""

from aioresilient import Client
from tests.support.models import MODEL


def test_a_warning_of_the_hub_is_shown_once(hub, caplog):
    hub.add("org/model", MODEL)
    hub.bend(headers={"X-HF-Warning": "anonymous; Please log in."}, when="/resolve/")
    with Client() as client:
        client.start_prefetch("org/model").result()
    assert caplog.messages == [f"{hub.url} says: Please log in."]
