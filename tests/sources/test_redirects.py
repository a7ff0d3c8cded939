"""A redirect's link that expires, in the many ways that stores say so."""

import itertools

import pytest

from aioresilient._model.failures import TransientError
from tests.support.http_client import read, reader_of

pytestmark = pytest.mark.one_loop


@pytest.fixture
def store(make_server):
    return make_server()


@pytest.fixture
async def reader(session, server, store):
    """Its first link, `?link=0`, has served a range."""
    url, numbers = store.put("/file", b"0123456789"), itertools.count()
    server.bend(lambda _, reply: reply.replace(302, {"Location": f"{url}?link={next(numbers)}"}))
    reader = reader_of(session, f"{server.url}/file", size=10, locate=True)
    await read(reader, (0, 2))
    return reader


def is_first_link(request):
    return request.query.get("link") == "0"


@pytest.mark.parametrize("status", [400, 401, 403, 404, 409, 410, 412, 419, 498, 501, 302])
async def test_any_refusal_of_a_link_that_has_worked_refreshes_it(reader, server, store, status):
    store.refuse(status, {"Location": store.put("/expired.html", b"<html>")}, when=is_first_link)
    assert await read(reader, (2, 4)) == (2, 10, True, b"23")
    assert await read(reader, (4, 6)) == (4, 10, True, b"45")
    assert [request.method for request in server.requests] == ["HEAD", "HEAD"]


@pytest.mark.parametrize("fault", [{"status": 500}, {"status": 503}, {"drop": True}])
async def test_a_link_that_keeps_failing_is_refreshed(reader, store, fault):
    store.bend(when=is_first_link, **fault)
    for _ in range(3):
        with pytest.raises(TransientError):
            await read(reader, (2, 4))
    assert (await read(reader, (2, 4)))[3] == b"23"


@pytest.mark.parametrize(("status", "heads"), [(429, 1), (503, 2)])
async def test_an_outage_of_the_store_costs_one_refresh_at_most(
    reader, server, store, status, heads
):
    store.refuse(status)
    for _ in range(10):
        with pytest.raises(TransientError):
            await read(reader, (2, 4))
    assert len(server.requests) == heads
