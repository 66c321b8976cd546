"""Tool ranking: exact name matches first, then keyword scores, combined with semantic scores if `embed` is set."""

import inspect
import math
from collections.abc import Awaitable, Callable, Iterable
from functools import cached_property, partial
from os import PathLike
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary
lazy import asyncio

from toolwire._utils.fork import ProcessLocal
from toolwire._utils.log import log_failure
from toolwire.errors import DefinitionError
from toolwire.search.keyword_index import KeywordIndex, KeywordMatches
from toolwire.tools.tool import Tool
from toolwire.toolset import ToolSet
lazy from toolwire._utils.concurrency import get_running_loop, run_awaitable, submit_tool_call
lazy from toolwire.search.embeddings import Embedder, FunctionEmbedder, Scorer, Wait
lazy from toolwire.search.static_model import StaticModel

type Embed = Callable[[list[str]], Any] | str | PathLike[str]

_MAX_QUERY_LENGTH = 2000
_MAX_NAMED_TOOLS = 20
# The number of top keyword matches, and of top semantic matches, that are combined.
_CANDIDATE_COUNT = 50
# The weight of the best keyword match, relative to the best semantic match.
_KEYWORD_WEIGHT = 0.8
# The minimum cosine similarity for a tool that matches no keyword.
_MIN_SIMILARITY = 0.15
# The standard deviation of the cosine similarity of unrelated texts.
_SIMILARITY_NOISE = 0.1


class Matches(NamedTuple):
    tools: list[Tool]
    """Best first."""
    named_count: int
    """The number of leading `tools` that the query names."""


class Scope:
    """A snapshot of the tools that a search may return."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.tools = dict.fromkeys(tools)
        self.scorer: Scorer | None = None

    @cached_property
    def keyword_index(self) -> KeywordIndex:
        """A separate index, for a subset that contains tools which its registry does not."""
        index = KeywordIndex()
        index.update(self.tools)
        return index


class _IndexState:
    """The state that is not inherited across a fork, when another thread may hold a lock or be writing."""

    def __init__(self) -> None:
        self.keyword_index = KeywordIndex()
        self.version: int | None = None
        self.is_indexed: WeakKeyDictionary[Scope, bool] = WeakKeyDictionary()
        self.keyword_lock = Lock()
        self.embedding_lock = Lock()


class SearchIndex:
    """Shared by a registry and its subsets, so that a per-request subset does not index or embed its tools again."""

    def __init__(self, toolset: ToolSet, embed: Embed | None) -> None:
        self._toolset = toolset
        self._embedder: Embedder | None = None
        if isinstance(embed, str | PathLike):
            self._embedder = StaticModel(embed)
        elif callable(embed):
            self._embedder = FunctionEmbedder(embed)
        elif embed is not None:
            raise DefinitionError("embed must be a model's name or directory, or a function from texts to vectors.")
        self.is_async = inspect.iscoroutinefunction(embed) or inspect.iscoroutinefunction(type(embed).__call__)
        self._vectors: WeakKeyDictionary[Tool, Any] = WeakKeyDictionary()
        self._state = ProcessLocal(_IndexState)

    def search(
        self, scope: Scope, query: str, limit: int, *, fallback: bool = False, wait: Wait | None = None
    ) -> Matches:
        """Return the named tools, then others up to `limit`. With `fallback`, an error in `embed` is only logged."""
        count = limit if self._embedder is None else limit + _CANDIDATE_COUNT
        named_tools, scores, is_relevant = self._match_keywords(scope, query, count)
        if self._embedder and query.strip() and scope.tools:
            wait = wait or run_awaitable
            try:
                cosines = self._get_scorer(scope, self._embedder, wait)(query, scores, count, wait)
            except Exception as error:
                if not fallback:
                    raise
                log_failure(error, "The embed= function failed, so the search uses keywords only")
            else:
                scores = _combine_scores(scores, cosines)
                # The maximum of n unrelated similarities is about sqrt(2 ln n) standard deviations.
                is_relevant |= max(cosines.values()) > _SIMILARITY_NOISE * math.sqrt(2 * math.log(len(scope.tools)))
        ranked = sorted(scores, key=scores.__getitem__, reverse=True) if is_relevant else []
        named_tools = named_tools[: max(limit, _MAX_NAMED_TOOLS)]
        return Matches(list(dict.fromkeys(named_tools + ranked))[: max(limit, len(named_tools))], len(named_tools))

    async def asearch(self, scope: Scope, query: str, limit: int, *, fallback: bool = False) -> Matches:
        """Search on a worker thread. An async `embed` still runs on the caller's event loop, which owns its client."""
        wait = partial(_wait_on_loop, asyncio.get_running_loop())
        search = partial(self.search, scope, query, limit, fallback=fallback, wait=wait)
        return await asyncio.wrap_future(submit_tool_call(search))

    def _match_keywords(self, scope: Scope, query: str, limit: int) -> KeywordMatches:
        query = query[:_MAX_QUERY_LENGTH]
        state = self._state.get()
        with state.keyword_lock:
            version = self._toolset.version
            if version != state.version:
                state.keyword_index.update(self._toolset)
                state.version = version
                state.is_indexed.clear()
            if scope not in state.is_indexed:
                state.is_indexed[scope] = state.keyword_index.contains_all(scope.tools)
            index = state.keyword_index if state.is_indexed[scope] else scope.keyword_index
            return index.search(query, scope.tools, limit)

    def _get_scorer(self, scope: Scope, embedder: Embedder, wait: Wait) -> Scorer:
        if scope.scorer is not None:
            return scope.scorer
        # An event loop must not block on the lock, because its holder may be waiting for that loop.
        lock = self._state.get().embedding_lock
        is_locked = lock.acquire(blocking=get_running_loop() is None)
        try:
            missing = [tool for tool in scope.tools if tool not in self._vectors]
            self._vectors.update(embedder.embed_tools(missing, wait))
        finally:
            if is_locked:
                lock.release()
        scope.scorer = embedder.create_scorer({tool: self._vectors[tool] for tool in scope.tools})
        return scope.scorer


def _combine_scores(keyword_scores: dict[Tool, float], cosines: dict[Tool, float]) -> dict[Tool, float]:
    """Sum the two scores, each normalized to its best value, because the range of cosines varies between models."""
    top_cosines = sorted(cosines.values(), reverse=True)[:_CANDIDATE_COUNT]
    spread = (top_cosines[0] - top_cosines[-1]) or 1
    best_keyword_score = max(keyword_scores.values(), default=1)
    scores = {}
    for tool, cosine in cosines.items():
        if tool in keyword_scores or cosine >= _MIN_SIMILARITY:
            semantic_score = (cosine - top_cosines[-1]) / spread
            keyword_score = keyword_scores.get(tool, 0) / best_keyword_score
            scores[tool] = semantic_score + _KEYWORD_WEIGHT * keyword_score
    return scores


def _wait_on_loop(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[Any]) -> Any:
    async def await_result() -> Any:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(await_result(), loop).result()
