"""Fetch the reply to each distinct prompt, from the cache or by concurrent requests."""

import threading
from collections.abc import Iterable
from importlib.util import find_spec
from multiprocessing.pool import AsyncResult, ThreadPool

from rich.console import Console
from rich.progress import track

from calipers.errors import InputError
from calipers.judge.cache import Reply, ReplyCache
from calipers.judge.prompts import Prompt
from calipers.judge.settings import JudgeSettings


def fetch_replies(prompts: Iterable[Prompt], settings: JudgeSettings) -> dict[Prompt, Reply]:
    """Return the reply to each of `prompts`. Successful replies are cached, and requests start in the given order."""
    if not find_spec("openai"):
        raise InputError(
            "A judge needs the openai library.",
            'In a clone of Calipers: pip install ".[judge]"',
            code="missing_dependency",
        )
    from calipers.judge.endpoint import Endpoint

    endpoint, cache = Endpoint(settings), ReplyCache(settings.cache)
    cached_replies = {prompt: cache.read_reply(endpoint.build_cache_key(prompt)) for prompt in prompts}
    replies = {prompt: reply for prompt, reply in cached_replies.items() if reply}
    pending_prompts = [prompt for prompt, reply in cached_replies.items() if not reply]
    stop_event = threading.Event()

    def fetch_and_cache_reply(prompt: Prompt) -> None:
        if stop_event.is_set():
            return
        try:
            reply = replies[prompt] = endpoint.fetch_reply(prompt)
            if not reply.failed:
                cache.write_reply(endpoint.build_cache_key(prompt), reply)
        except InputError:
            stop_event.set()
            raise

    console = Console(stderr=True)
    is_interactive = console.is_terminal or console.is_jupyter
    # Unlike a `ThreadPoolExecutor`'s, these are daemon threads, so they do not block the exit after a second Ctrl-C.
    with endpoint.client, ThreadPool(settings.concurrency) as pool:
        jobs: list[AsyncResult[None]] = []
        try:
            jobs.extend(pool.apply_async(fetch_and_cache_reply, (prompt,)) for prompt in pending_prompts)
            for job in track(jobs, "Judging", console=console, transient=True, disable=not is_interactive):
                _wait_for_job(job)
                job.get()
        except KeyboardInterrupt:
            stop_event.set()
            console.print("Waiting for the replies under way. Run this again to resume.")
            raise
        finally:
            stop_event.set()
            for job in jobs:  # requests in flight are billed, so their replies are awaited and cached
                _wait_for_job(job)
    return replies


def _wait_for_job(job: AsyncResult[None]) -> None:
    # Once Polars is imported, Ctrl-C does not interrupt a wait without a timeout.
    while not job.ready():
        job.wait(0.1)
