"""Detection of near-duplicate tools, which a model could confuse."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from toolwire.search.tokenizer import CANONICAL_VERBS, extract_concepts, split_words
from toolwire.tools.tool import Tool

_MIN_JACCARD_SIMILARITY = 0.75
# A tool is compared only with the most recent tools that share one of its rarest words, so the time is linear.
_RARE_WORD_COUNT = 4
_MAX_TOOLS_PER_WORD = 10


class DuplicatePair(NamedTuple):
    first: str
    second: str
    reason: str


class _ToolTerms(NamedTuple):
    tool: Tool
    name: frozenset[str]
    description: frozenset[str]


def find_duplicates(tools: Iterable[Tool]) -> list[DuplicatePair]:
    """Return a pair for each of `tools` whose description or name nearly duplicates that of an earlier tool."""
    all_terms = [_ToolTerms(tool, extract_concepts(tool.name), extract_concepts(tool.description)) for tool in tools]
    frequency = Counter(word for terms in all_terms for word in terms.description)
    by_name: dict[tuple[str, ...], Tool] = {}
    by_word: dict[str, deque[_ToolTerms]] = defaultdict(lambda: deque(maxlen=_MAX_TOOLS_PER_WORD))
    duplicates = []
    for terms in all_terms:
        tool = terms.tool
        rare_words = sorted(terms.description, key=lambda word: (frequency[word], word))[:_RARE_WORD_COUNT]
        candidates = (other for word in rare_words for other in by_word[word])
        similar_tool = next((other.tool for other in candidates if _are_descriptions_similar(terms, other)), None)
        name_match = by_name.setdefault(_normalize_name(tool), tool)
        if similar_tool:
            duplicates.append(DuplicatePair(similar_tool.name, tool.name, "their descriptions say nearly the same"))
        elif name_match is not tool:
            duplicates.append(DuplicatePair(name_match.name, tool.name, "their names say the same"))
        for word in rare_words:
            by_word[word].append(terms)
    return duplicates


def _normalize_name(tool: Tool) -> tuple[str, ...]:
    """Plurals are preserved, because `get_user` and `get_users` are commonly distinct tools."""
    return tuple(CANONICAL_VERBS.get(word, word) for word in split_words(tool.name)) or (tool.name,)


def _are_descriptions_similar(terms: _ToolTerms, other: _ToolTerms) -> bool:
    shared = terms.description & other.description
    if len(shared) < _MIN_JACCARD_SIMILARITY * len(terms.description | other.description):
        return False
    # `open_issue` and `close_issue` may share a long description. They are distinct if it differs where the names do.
    return (terms.description ^ other.description).isdisjoint(terms.name ^ other.name)
