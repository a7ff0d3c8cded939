"""gs:// through obstore, against a stand-in for its XML API. az:// takes the same code."""

import pytest

from aioresilient.errors import AccessDeniedError, IntegrityError
from tests.support.kinds import manifest_of
from tests.support.messages import corrupt
from tests.support.object_store import is_part, is_write
from tests.support.uploads import FILES, LARGE, get, put

URL = "gs://bucket/p/"


@pytest.fixture
def options(store):
    store.opaque_etags = True
    # Even with `skip_signature`, obstore would ask the metadata service for a token to write.
    return {"buckets": {"gs://bucket": {"base_url": store.url, "bearer_token": "dummy"}}}


def test_it_is_whole_or_absent_and_resumes_file_by_file(store, folder, options):
    store.reject(403, "AccessDenied", when=lambda r: is_write(r) and "manifest" in r.path)
    with pytest.raises(AccessDeniedError):
        put(folder, URL, using=options)
    with pytest.raises(IntegrityError, match="unfinished"):
        get(URL, **options)
    store.unbend(), store.reset()
    put(folder, URL, using=options)
    assert all(".aioresilient" in request.path for request in store.matching(is_write))
    assert get(URL, **options) == FILES
    store.objects["p/config.json"].data = b"[]"
    with pytest.raises(IntegrityError, match="sha256"):
        get(URL, **options)


def test_a_failed_part_starts_its_file_again(store, hub, options):
    hub.add("org/model", FILES)
    store.reject(503, "SlowDown", when=is_part, times=1)
    put("org/model", URL, using=options)
    assert store.files("p/") == FILES


def test_wrong_bytes_never_become_an_object(store, server, options):
    server.put(LARGE, FILES[LARGE])
    server.bend(corrupt)
    with pytest.raises(IntegrityError, match="sha256"):
        put(manifest_of({LARGE: FILES[LARGE]}, bases=[server.url]), URL, using=options)
    assert not store.files("")
