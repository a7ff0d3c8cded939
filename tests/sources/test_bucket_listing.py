"""Long listings through failures, and keys that obstore cannot represent."""

import itertools

import pytest

from aioresilient import Backoff, Client, retry
from aioresilient.errors import ManifestError
from tests.support.data import read_tree

pytestmark = pytest.mark.one_loop


def serve_listing(server, keys, page):
    """Answer ListObjectsV2 with `keys` in their order, and every 25th request with a 503."""
    numbers = itertools.count(1)

    def answer(request, reply):
        if next(numbers) % 25 == 0:
            return reply.replace(503, body=b"<Error><Code>SlowDown</Code></Error>")
        after, query = request.query.get("start-after", ""), request.query
        left = list(itertools.dropwhile(lambda key: key <= after, keys))
        start = int(query.get("continuation-token", len(keys) - len(left)))
        items = "".join(
            f"<Contents><Key>{key}</Key><Size>1</Size>"
            "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            for key in keys[start : start + page]
        )
        if start + page < len(keys):
            items += f"<NextContinuationToken>{start + page}</NextContinuationToken>"
        return reply.replace(200, body=f"<ListBucketResult>{items}</ListBucketResult>".encode())

    server.bend(answer)


async def listed_paths(server):
    options = {"endpoint": server.url, "skip_signature": True}
    policy = retry(attempts=3, backoff=Backoff(initial=0))
    async with Client(retry=policy, buckets={"s3://bucket": options}) as client:
        return sorted(entry.path for entry in (await client.resolve("s3://bucket/")).files)


@pytest.mark.parametrize(("page", "pages"), [(1000, 30), (100, 60), (2, 200)])
async def test_a_listing_goes_on_from_its_last_key(server, page, pages):
    keys = [f"{number:06}" for number in range(page * pages)]
    serve_listing(server, keys, page)
    assert await listed_paths(server) == keys
    assert 503 in [request.status for request in server.requests]
    assert len(server.requests) < 1.5 * pages


async def test_a_listing_in_no_order_starts_again_and_loses_nothing(server):
    keys = [f"{number:06}" for number in range(1500)]
    serve_listing(server, keys[1:1000] + keys[:1] + keys[:999:-1], 1000)
    server.refuse(500, when=lambda request: "continuation-token" in request.query, times=1)
    assert await listed_paths(server) == keys
    assert not any("start-after" in request.query for request in server.requests)


async def test_an_odd_key_fails_only_a_call_that_chooses_it(s3, tmp_path):
    files = {"a.json": b"1", "empty.json": b"", "z +é.json": b"2"}
    for key, data in {**files, "logs//x.txt": b"x", "void.json/": b"", "up/../y": b""}.items():
        s3.put(f"model/{key}", data)
    async with Client() as client:
        folder = await client.prefetch(f"{s3.url}/model", tmp_path / "m", include="*.json")
        assert read_tree(folder) == files
        with pytest.raises(ManifestError, match=r"'logs//x\.txt' cannot be used"):
            await client.prefetch(f"{s3.url}/model", tmp_path / "all")
