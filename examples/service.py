"""A web service that answers at once, and becomes ready when its model has arrived.

    pip install starlette uvicorn
    MODEL=org/name uvicorn --app-dir examples service:app

On SIGTERM the download is cancelled, and the next start resumes it.
"""

import asyncio
import contextlib
import json
import logging
import os
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route

from aioresilient import Client, Job, RetryEvent, retry

MODEL = os.environ.get("MODEL", "sentence-transformers/all-MiniLM-L6-v2")

retries: Counter[str] = Counter()


def count_retry(event: RetryEvent) -> None:
    retries[type(event.error).__name__] += 1


def load(folder: Path) -> Any:
    """Where a real service would call `from_pretrained(folder)`."""
    return json.loads((folder / "config.json").read_bytes())


async def warm_up(app: Starlette, job: Job[Path]) -> None:
    try:
        app.state.model = await asyncio.to_thread(load, await job)
    except Exception as error:
        logging.exception("%s could not be loaded", MODEL)
        app.state.failure = str(error)


@contextlib.asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    app.state.model = app.state.failure = None
    # Give up after ten minutes without a new byte.
    async with Client(retry=retry(attempts=None, timeout=600, on_retry=count_retry)) as client:
        app.state.job = client.start_prefetch(MODEL, weights="safetensors")
        warming = asyncio.create_task(warm_up(app, app.state.job))
        yield
        warming.cancel()


async def live(request: Request) -> JSONResponse:
    failure = request.app.state.failure
    return JSONResponse({"error": failure}, 200 if failure is None else 500)


async def ready(request: Request) -> JSONResponse:
    state = request.app.state
    progress = state.job.progress
    status = {
        "bytes_done": progress.bytes_done,
        "bytes_total": progress.bytes_total,
        "seconds_left": progress.time_left,
        "waiting": progress.waiting,
    }
    return JSONResponse(status, 503 if state.model is None else 200)


async def config(request: Request) -> JSONResponse:
    if (model := request.app.state.model) is None:
        return JSONResponse({"error": "the model is not loaded yet"}, 503, {"Retry-After": "5"})
    return JSONResponse(model)


async def metrics(request: Request) -> PlainTextResponse:
    counts = retries.copy()  # `count_retry` runs on another thread.
    return PlainTextResponse(
        "".join(f'download_retries_total{{error="{name}"}} {n}\n' for name, n in counts.items())
    )


app = Starlette(
    routes=[Route(f"/{handler.__name__}", handler) for handler in (live, ready, config, metrics)],
    lifespan=lifespan,
)
