"""Semantic similarity of tools, from the vectors of the user's `embed` function."""

import heapq
import inspect
import math
from array import array
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from itertools import batched
from typing import Any, NamedTuple, Protocol

from toolwire.errors import ToolwireError
from toolwire.search.tokenizer import split_words
from toolwire.tools.tool import Tool

type Wait = Callable[[Awaitable[Any]], Any]
"""Blocks until the result of an async `embed` function is available."""
type Scorer = Callable[[str, Iterable[Tool], int, Wait], dict[Tool, float]]
"""Returns the cosine similarity of a query to the given tools, and to at least a given number of nearest tools."""

MAX_TEXT_LENGTH = 2000
_BATCH_SIZE = 96  # Hosted embedding APIs limit the texts per request, and 96 is the lowest common limit.
_SHORTLIST_SIZE = 250


class Embedder(Protocol):
    def embed_tools(self, tools: Iterable[Tool], wait: Wait) -> Iterable[tuple[Tool, Any]]:
        """Yield each of `tools` with its vector."""

    def create_scorer(self, vectors: Mapping[Tool, Any]) -> Scorer: ...


class _Vector(NamedTuple):
    """A unit-length embedding. `bits` is its binary quantization: 1 for each component above the mean."""

    components: array[float]
    bits: int


class FunctionEmbedder:
    """An `Embedder` for a function from texts to vectors. It does not need numpy."""

    def __init__(self, embed: Callable[[list[str]], Any]) -> None:
        self._embed = embed

    def embed_tools(self, tools: Iterable[Tool], wait: Wait) -> Iterable[tuple[Tool, _Vector]]:
        for batch in batched(tools, _BATCH_SIZE, strict=False):
            yield from zip(batch, self._embed_texts(list(map(format_tool, batch)), wait), strict=True)

    def create_scorer(self, vectors: Mapping[Tool, _Vector]) -> Scorer:
        return partial(self._compute_similarities, vectors)

    def _embed_texts(self, texts: list[str], wait: Wait) -> list[_Vector]:
        output = self._embed([text[:MAX_TEXT_LENGTH] for text in texts])
        if inspect.isawaitable(output):
            output = wait(output)
        try:
            rows = [list(map(float, row)) for row in output]
        except TypeError, ValueError:
            raise ToolwireError("embed= must return a sequence of floats for each text.") from None
        if len(rows) != len(texts):
            raise ToolwireError(f"embed= received {len(texts)} texts, but returned {len(rows)} vectors.")
        return [_make_vector(row) for row in rows]

    def _compute_similarities(
        self, vectors: Mapping[Tool, _Vector], text: str, required_tools: Iterable[Tool], count: int, wait: Wait
    ) -> dict[Tool, float]:
        [query] = self._embed_texts([text], wait)
        # Hamming distance is about 100 times faster than a dot product, and accurate enough for a shortlist.
        distances = {tool: (vector.bits ^ query.bits).bit_count() for tool, vector in vectors.items()}
        shortlist = heapq.nsmallest(count + _SHORTLIST_SIZE, distances, key=distances.__getitem__)
        cosines = {}
        for tool in [*shortlist, *required_tools]:
            components = vectors[tool].components
            if len(components) != len(query.components):
                raise ToolwireError(
                    f"embed= returned vectors of unequal length: {len(components)} and {len(query.components)}."
                )
            cosines[tool] = math.sumprod(components, query.components)
        return cosines


def format_tool(tool: Tool) -> str:
    return f"{' '.join([*split_words(tool.name), *tool.tags])}: {tool.description}"


def _make_vector(components: list[float]) -> _Vector:
    norm = math.hypot(*components)
    if not components or not math.isfinite(norm):
        raise ToolwireError("embed= returned a vector that is empty or contains NaN or infinity.")
    mean = sum(components) / len(components)
    bits = "".join(["1" if component > mean else "0" for component in components])
    scale = 1 / (norm or 1)
    return _Vector(array("f", [component * scale for component in components]), int(bits, 2))
