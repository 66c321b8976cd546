"""An inverted index of tools, which stems and scores a term only when a query first has it."""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import lru_cache
from itertools import islice

from toolwire.schema.keywords import list_all_nodes
from toolwire.search.tokenizer import VERB_STEMS, make_bigrams, split_token, split_tokens, split_words, stem_word
from toolwire.tools.tool import Tool

# A term is a stem, or one of these marks after a prefix or after the stem of a canonical verb.
PREFIX_MARK = "*"
VERB_MARK = "!"

_NAME, _FIRST_SENTENCE, _DESCRIPTION, _PARAMETERS = range(4)
# The weight of one occurrence in each of those fields.
_STEM_WEIGHTS = (2, 1, 1, 0.6)
_APPROXIMATE_WEIGHTS = {PREFIX_MARK: (0.4, 0.2, 0.2, 0), VERB_MARK: (0.5, 0.1, 0, 0)}
_BM25_K1 = 1.2
_BM25_B = 0.4
_MAX_CACHED_TERMS = 4096
_SENTENCE_END = re.compile(r"[.!?\n。](?:(?<=[\n。])|\s)")

type Occurrences = tuple[dict[Tool, float], tuple[set[Tool], set[Tool]]]
"""A term's BM25 score for each tool, and the tools that have it in each of their two headings."""


class InvertedIndex:
    """Not thread-safe."""

    find_term: Callable[[str], Occurrences]

    def __init__(self) -> None:
        self.lengths: dict[Tool, int] = {}
        """The number of tokens of each indexed tool."""
        self._postings: defaultdict[str, list[tuple[Tool, int]]] = defaultdict(list)
        self._sorted_words: list[str] = []
        self._mean_length = 1.0

    def update(self, added_tools: dict[Tool, list[str]], removed_tools: Collection[Tool]) -> None:
        """`added_tools` maps each tool to the words of its name."""
        if removed_tools:
            self._remove_tools(removed_tools)
        token_postings: defaultdict[bytes, list[tuple[Tool, int]]] = defaultdict(list)
        for tool, name_words in added_tools.items():
            length = 0
            for field, text in enumerate(_get_fields(tool, name_words)):
                posting = (tool, field)
                tokens = split_tokens(text)
                length += len(tokens)
                for token in tokens:
                    token_postings[token].append(posting)
            self.lengths[tool] = length
        word_postings = self._postings
        word_count = len(word_postings)
        for token, postings in token_postings.items():
            if (token.isalpha() and (token.islower() or token.istitle())) or token.isdigit():  # A single word.
                if (existing := word_postings.setdefault(token.decode().lower(), postings)) is not postings:
                    existing += postings
            else:
                for word in split_token(token):
                    word_postings[word] += postings
        self._sorted_words += islice(word_postings, word_count, None)
        self._sorted_words.sort()
        self._mean_length = sum(self.lengths.values()) / (len(self.lengths) or 1) or 1
        self.find_term = lru_cache(maxsize=_MAX_CACHED_TERMS)(self._score_term)

    def _remove_tools(self, tools: Collection[Tool]) -> None:
        text = " ".join(text for tool in tools for text in _get_fields(tool, split_words(tool.name)))
        for word in {word for token in set(split_tokens(text)) for word in split_token(token)}:
            if postings := [posting for posting in self._postings.pop(word) if posting[0] not in tools]:
                self._postings[word] = postings
            else:
                del self._sorted_words[bisect_left(self._sorted_words, word)]
        for tool in tools:
            del self.lengths[tool]

    def _score_term(self, term: str) -> Occurrences:
        weights = _APPROXIMATE_WEIGHTS.get(term[-1], _STEM_WEIGHTS)
        frequencies: dict[Tool, float] = {}
        headings: tuple[set[Tool], set[Tool]] = set(), set()
        for word in self._find_words(term):
            for tool, field in self._postings[word]:
                if weights[field]:
                    frequencies[tool] = frequencies.get(tool, 0) + weights[field]
                    if field <= _FIRST_SENTENCE:
                        headings[field].add(tool)
        if not frequencies:
            return frequencies, headings
        lengths = self.lengths
        idf = math.log((len(lengths) + 1) / (len(frequencies) + 0.5))
        base, slope = _BM25_K1 * (1 - _BM25_B), _BM25_K1 * _BM25_B / self._mean_length
        scores = {tool: idf * count / (count + base + slope * lengths[tool]) for tool, count in frequencies.items()}
        return scores, headings

    def _find_words(self, term: str) -> list[str]:
        """Return the indexed words that match `term`. A word starts with its stem, so they are adjacent when sorted."""
        if term[-1] == VERB_MARK:
            return [word for stem, verb in VERB_STEMS.items() if verb == term[:-1] for word in self._find_words(stem)]
        prefix = term.removesuffix(PREFIX_MARK)
        start = bisect_left(self._sorted_words, prefix)
        words = self._sorted_words[start : bisect_left(self._sorted_words, prefix + "\U0010ffff", start)]
        if term[-1] == PREFIX_MARK or not words:
            return words
        return [word for word in (words if len(term) > 2 else words[:1]) if stem_word(word) == term]


def split_description(tool: Tool) -> list[str]:
    """Return the first sentence of the description, and the rest if there is any."""
    return _SENTENCE_END.split(tool.description.strip(), 1)


def _get_fields(tool: Tool, name_words: list[str]) -> tuple[str, str, str, str]:
    names = [*name_words, *tool.tags]
    if tool.display.label != tool.name:
        names.append(tool.display.label)
    first_sentence, *descriptions = split_description(tool)
    descriptions += make_bigrams(name_words)
    parameters: list[str] = []
    for node in list_all_nodes(tool.input.schema.json):
        if "properties" in node:
            parameters += node["properties"]
        if "description" in node:
            parameters.append(node["description"])
        if "enum" in node or "const" in node:
            descriptions += [value for value in [*node.get("enum", ()), node.get("const")] if isinstance(value, str)]
    return " ".join(names), first_sentence, " ".join(descriptions), " ".join(parameters)
