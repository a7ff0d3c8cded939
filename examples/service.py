"""A FastAPI gateway in front of a flaky, rate-limited upstream, with a model that it prefetches.

    pip install fastapi uvicorn
    UPSTREAM=http://127.0.0.1:9000 MODEL=org/name uvicorn --app-dir examples service:app

It answers at once, and becomes ready when its model has arrived. On SIGTERM the download is
cancelled, and the next start resumes it.
"""

import asyncio
import json
import logging
import math
import os
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import httpx2
from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse

from aioresilient import (
    CircuitBreaker,
    Client,
    Job,
    RateLimit,
    RetryAfter,
    RetryEvent,
    as_completed,
    is_transient,
    retry,
)
from aioresilient.errors import CircuitOpenError
from aioresilient.types import PolicyEvent

MODEL = os.environ.get("MODEL", "sentence-transformers/all-MiniLM-L6-v2")
http = httpx2.AsyncClient(base_url=os.environ.get("UPSTREAM", "http://127.0.0.1:9000"))
refreshing = asyncio.Lock()
counts: Counter[str] = Counter()  # Or call `integrations.opentelemetry.instrument()`.


# The gateway


def status_of(error: BaseException) -> int | None:
    return error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else None


async def refresh_token(event: RetryEvent) -> None:
    if isinstance(error := event.error, httpx2.HTTPStatusError) and status_of(error) == 401:
        async with refreshing:  # The first of many refused calls does it for all.
            if error.request.headers.get("authorization") == http.headers.get("authorization"):
                token = (await http.post("/token")).raise_for_status().text
                http.headers["authorization"] = f"Bearer {token}"


def count_event(event: PolicyEvent) -> None:
    counts[f'upstream_events_total{{kind="{event.kind}"}}'] += 1


upstream = retry(
    name="upstream",
    # A named wait is no failure of the service, so an expired token does not open the breaker.
    on=lambda error: RetryAfter(0) if status_of(error) == 401 else is_transient(error),
    timeout=timedelta(seconds=30),
    attempt_timeout=timedelta(seconds=5),
    limit=RateLimit(50, per=1, concurrency=20),
    breaker=CircuitBreaker(),
    before_retry=refresh_token,
    on_event=count_event,
)


@upstream
async def search(query: str) -> Any:
    return (await http.get("/search", params={"q": query})).raise_for_status().json()


@upstream
async def export(query: str) -> AsyncIterator[bytes]:
    """Retried until its first chunk. After that no timeout applies, however slow the reader."""
    async with http.stream("GET", "/export", params={"q": query}) as response:
        async for chunk in response.raise_for_status().aiter_bytes():
            yield chunk


async def open_export(q: str) -> AsyncIterator[AsyncIterator[bytes]]:
    async with aclosing(export(q)) as chunks:  # Frees its slot if the caller goes away.
        yield chunks


# The model


def count_retry(event: RetryEvent) -> None:
    counts[f'download_retries_total{{error="{type(event.error).__name__}"}}'] += 1


def load(folder: Path) -> Any:
    """Where a real service would call `from_pretrained(folder)`."""
    return json.loads((folder / "config.json").read_bytes())


async def warm_up(app: FastAPI, job: Job[Path]) -> None:
    try:
        app.state.model = await asyncio.to_thread(load, await job)
    except Exception as error:
        logging.exception("%s could not be loaded", MODEL)
        app.state.failure = str(error)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.model = app.state.failure = None
    # Give up after ten minutes without a new byte.
    downloads = retry(attempts=None, timeout=timedelta(minutes=10), on_retry=count_retry)
    async with http, Client(retry=downloads) as client:
        app.state.job = client.start_prefetch(MODEL, weights="safetensors")
        warming = asyncio.create_task(warm_up(app, app.state.job))
        yield
        warming.cancel()


# The routes

app = FastAPI(lifespan=lifespan)


@app.get("/search")
async def search_one(q: str) -> Any:
    return await search(q)


@app.get("/batch")
async def search_many(q: Annotated[list[str], Query()]) -> StreamingResponse:
    """A line of JSON for each query, as it finishes. One that fails does not end the rest."""

    async def lines() -> AsyncIterator[str]:
        async with as_completed(search, q, limit=8, return_exceptions=True) as results:
            async for result in results:
                failed = isinstance(result, Exception)
                yield json.dumps({"error": type(result).__name__} if failed else result) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@app.get("/export")
async def relay(chunks: Annotated[AsyncIterator[bytes], Depends(open_export)]) -> StreamingResponse:
    first = await anext(chunks, b"")  # Before the status is sent, so that a failure can set it.

    async def body() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    return StreamingResponse(body())


@app.exception_handler(CircuitOpenError)
async def circuit_open(request: Request, error: CircuitOpenError) -> JSONResponse:
    wait = str(math.ceil(error.retry_after) or 1)
    return JSONResponse({"error": "the upstream is down"}, 503, {"Retry-After": wait})


@app.exception_handler(httpx2.HTTPError)
@app.exception_handler(TimeoutError)
async def upstream_failed(request: Request, error: Exception) -> JSONResponse:
    status = 504 if isinstance(error, TimeoutError) else 502
    return JSONResponse({"error": type(error).__name__, "upstream": status_of(error)}, status)


@app.get("/live")
async def live() -> JSONResponse:
    return JSONResponse({"error": app.state.failure}, 200 if app.state.failure is None else 500)


@app.get("/ready")
async def ready() -> JSONResponse:
    progress = app.state.job.progress
    status = {
        "bytes_done": progress.bytes_done,
        "bytes_total": progress.bytes_total,
        "seconds_left": progress.time_left,
        "waiting": progress.waiting,
    }
    return JSONResponse(status, 503 if app.state.model is None else 200)


@app.get("/config")
async def config() -> Any:
    if app.state.model is None:
        raise HTTPException(503, "the model is not loaded yet", {"Retry-After": "5"})
    return app.state.model


@app.get("/metrics", response_class=PlainTextResponse)
async def metrics() -> str:
    # A copy, since `count_retry` runs on another thread.
    return "".join(f"{name} {count}\n" for name, count in counts.copy().items())
