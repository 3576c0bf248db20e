"""Post to a server with OpenAI's chat API.

OpenAI's own client would send any server what it finds in the environment, and its timeout starts again at each byte.
"""

import asyncio
import functools
import os
import random
import threading
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time
from typing import Any

import httpx

from samrpo.secrets import redact

CONNECT_SECONDS = 10
LONGEST_WAIT_SECONDS = 120
FIRST_WAIT_SECONDS = 0.5
TRANSIENT_STATUSES = (200, 408, 409, 429)
"""The statuses under 500 that are worth a retry: an error inside a reply, a time-out, a conflict and a rate limit."""
OPENAI_VARIABLES = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class ServerError(Exception):
    """A request that brought no reply, or an error."""

    def __init__(self, message: str, response: httpx.Response | None = None) -> None:
        super().__init__(redact(message)[:300])
        self.status = response.status_code if response else None
        self.is_out_of_quota = bool(response and "insufficient_quota" in response.text)
        self.retry_after = _retry_after(response.headers) if response else None

    @property
    def may_pass(self) -> bool:
        """Whether the same request may succeed later."""
        if self.status is None:
            return True
        if self.is_out_of_quota:
            return False
        return self.status in TRANSIENT_STATUSES or self.status >= 500

    def seconds_to_wait(self, tries: int) -> float:
        backoff = FIRST_WAIT_SECONDS * 2.0 ** min(tries, 4) * random.uniform(0.75, 1)
        if self.retry_after is None:
            return backoff
        return min(max(self.retry_after, 0), LONGEST_WAIT_SECONDS)


def complete(url: str, api_key: str, body: Mapping[str, Any], seconds: float) -> dict[str, Any]:
    """Make one request, which takes at most `seconds` in all, and return a reply that has a choice."""
    base = httpx.URL(url)
    root = base.path.rstrip("/").removesuffix("/chat/completions")
    address = base.copy_with(path=f"{root}/chat/completions")
    loop, client = _connection(os.getpid())
    post = asyncio.wait_for(_post(client, address, _headers(base, api_key), body), seconds)
    try:
        response = asyncio.run_coroutine_threadsafe(post, loop).result()
    except TimeoutError:
        raise ServerError(f"no whole reply within {seconds:g} seconds") from None
    except (httpx.HTTPError, UnicodeError) as error:
        raise ServerError(f"{type(error).__name__}: {error}") from None
    return _read_reply(response)


def _read_reply(response: httpx.Response) -> dict[str, Any]:
    if response.is_redirect:
        elsewhere = httpx.URL(response.headers.get("location", ""))
        raise ServerError(f"it redirects to {elsewhere.netloc.decode()}, which is not followed", response)
    if not response.is_success:
        raise ServerError(f"status {response.status_code}: {response.text}", response)
    with suppress(ValueError):
        match response.json():
            case {"error": reported} if reported:
                raise ServerError(f"it reports an error: {reported}", response)
            case {"choices": [{"message": dict()}, *_]} as reply:
                return dict(reply)
    raise ServerError(f"it does not answer as a chat server does: {response.text}", response)


async def _post(
    client: httpx.AsyncClient, address: httpx.URL, headers: httpx.Headers, body: Mapping[str, Any]
) -> httpx.Response:
    """Post the body, and follow only the redirects that stay with this server."""
    response = await client.post(address, json=body, headers=headers)
    for _ in range(client.max_redirects):
        request = response.next_request
        if not request or request.url.netloc != address.netloc or request.url.scheme not in (address.scheme, "https"):
            break
        response = await client.send(request)
    return response


def _headers(url: httpx.URL, api_key: str) -> httpx.Headers:
    """Return the key's headers. The `OPENAI_` variables add theirs only for the server that they are meant for."""
    headers = httpx.Headers()
    openai = httpx.URL(os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com")
    if url.netloc == openai.netloc:
        headers.update({name: os.environ[key] for name, key in OPENAI_VARIABLES.items() if os.environ.get(key)})
        for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines():
            name, colon, value = line.partition(":")
            if colon:
                headers[name.strip()] = value.strip()
    if "api-version" in url.params:  # Azure's header for a key.
        headers["api-key"] = api_key
    headers["Authorization"] = f"Bearer {api_key}"
    return headers


def _retry_after(headers: httpx.Headers) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time()
    return None


@functools.cache
def _connection(process: int) -> tuple[asyncio.AbstractEventLoop, httpx.AsyncClient]:
    """Return this process's client, and the loop that runs it. Only a coroutine can be stopped at a deadline.

    `process` is only the cache's key: a forked child lacks the loop's thread, and so needs its own.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    timeout = httpx.Timeout(None, connect=CONNECT_SECONDS)
    return loop, httpx.AsyncClient(timeout=timeout, limits=httpx.Limits(max_connections=None))
