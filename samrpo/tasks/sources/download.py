"""Download one file over HTTP, with a progress bar and bounded retries."""

import time
from collections.abc import Mapping
from pathlib import Path

import httpx
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from samrpo.tasks.sources.catalogue import GitHubFile, HubFile

RETRY_AFTER_SECONDS = (0.5, 2.0)
TIMEOUT = httpx.Timeout(30, connect=5)


class DownloadError(Exception):
    def __init__(self, url: str, cause: str, *, transient: bool = False) -> None:
        super().__init__(f"{url} ({cause})")
        self.transient = transient


def download(origin: GitHubFile | HubFile, revision: str | None, target: Path, label: str) -> str | None:
    """Write the file to `target`, and return the revision that it came from."""
    if isinstance(origin, GitHubFile):
        _get_with_retries(origin.url, {}, target, label)
        return origin.commit
    # The hub's own downloader would keep a second copy, and retry for far longer when offline.
    from huggingface_hub import constants, get_token, hf_hub_url

    url = hf_hub_url(origin.repository, origin.path, repo_type="dataset", revision=revision)
    if constants.HF_HUB_OFFLINE:
        raise DownloadError(url, "HF_HUB_OFFLINE is set")
    token = get_token()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    response = _get_with_retries(url, headers, target, label)
    for step in [*response.history, response]:  # The hub names the commit before it redirects.
        commit: str | None = step.headers.get("X-Repo-Commit")
        if commit:
            return commit
    return revision


def _get_with_retries(url: str, headers: Mapping[str, str], target: Path, label: str) -> httpx.Response:
    for seconds in RETRY_AFTER_SECONDS:
        try:
            return _get(url, headers, target, label)
        except DownloadError as error:
            if not error.transient:
                raise
            time.sleep(seconds)
    return _get(url, headers, target, label)


def _get(url: str, headers: Mapping[str, str], target: Path, label: str) -> httpx.Response:
    try:
        with httpx.stream("GET", url, headers=headers, timeout=TIMEOUT, follow_redirects=True) as response:
            if not response.is_success:
                transient = response.is_server_error or response.status_code in (408, 429)
                raise DownloadError(url, f"HTTP {response.status_code}", transient=transient)
            # Where the hash is not yet known, a proxy's sign-in page would be recorded as the data.
            if response.headers.get("Content-Type", "").startswith("text/html"):
                raise DownloadError(url, "a web page came instead of the file")
            _save(response, target, label)
            return response
    except httpx.RequestError as error:
        raise DownloadError(url, str(error) or type(error).__name__, transient=True) from None


def _save(response: httpx.Response, target: Path, label: str) -> None:
    columns = (
        TextColumn("Downloading {task.description}"),
        BarColumn(),
        DownloadColumn(),
        TimeRemainingColumn(),
    )
    progress = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
    with progress, target.open("wb") as file:
        size = int(response.headers.get("Content-Length", 0))
        task = progress.add_task(label, total=size or None)
        for chunk in response.iter_bytes():
            file.write(chunk)
            progress.update(task, completed=response.num_bytes_downloaded)
