"""Keyword ranking of tools: exact names, BM25, and a bonus for a heading (name or first sentence) like the query."""

import re
from collections import Counter
from collections.abc import Collection, Container, Iterable
from itertools import chain, islice

from toolwire.schema import to_wire_name
from toolwire.search.inverted_index import PREFIX_MARK, VERB_MARK, InvertedIndex, split_description
from toolwire.search.tokenizer import (
    ACTION_STEMS,
    STOP_WORDS,
    VERB_STEMS,
    extract_concepts,
    make_bigrams,
    split_words,
    stem_word,
)
from toolwire.tools.tool import Tool

_MAX_QUERY_WORDS = 128
# Prefixes match the inflections that the English stemmer misses.
_PREFIX_LENGTH = 5
# The bonus for a heading that has exactly the words of the query, relative to the best BM25 score.
_HEADING_WEIGHT = 2
_NAME_SEPARATOR = re.compile(r"[\s,;|]+|^select:")
_NON_WORD = re.compile(r"[\W_]+")

type KeywordMatches = tuple[list[Tool], dict[Tool, float], bool]
"""The tools that a query names, the best tools' scores, and whether any shares more than incidental words with it."""


class KeywordIndex:
    """Not thread-safe."""

    def __init__(self) -> None:
        self._index = InvertedIndex()
        self._by_name: dict[str, list[Tool]] = {}
        self._heading_lengths: dict[Tool, tuple[int, int]] = {}

    def update(self, tools: Iterable[Tool]) -> None:
        """Make the index contain exactly `tools`, tokenizing only those that are added or removed."""
        current_tools = dict.fromkeys(tools)
        removed_tools = self._index.lengths.keys() - current_tools.keys()
        added_tools = {tool: split_words(tool.name) for tool in current_tools if tool not in self._index.lengths}
        self._index.update(added_tools, removed_tools)
        for tool in removed_tools:
            self._heading_lengths.pop(tool, None)
            for key in _get_name_keys(tool, split_words(tool.name)):
                self._by_name[key].remove(tool)
                if not self._by_name[key]:
                    del self._by_name[key]
        for tool, name_words in added_tools.items():
            for key in _get_name_keys(tool, name_words):
                self._by_name.setdefault(key, []).append(tool)

    def contains_all(self, tools: Collection[Tool]) -> bool:
        return all(map(self._index.lengths.__contains__, tools))

    def search(self, query: str, scope: Container[Tool], limit: int) -> KeywordMatches:
        """Match `query` against the tools in `scope`, and score up to `limit` of them."""
        words = split_words(query)[:_MAX_QUERY_WORDS]
        keywords = [word for word in words if word not in STOP_WORDS]
        stems = list(map(stem_word, keywords))
        bigrams = list(map(stem_word, make_bigrams(words)))
        prefixes = [word[:_PREFIX_LENGTH] + PREFIX_MARK for word in keywords if len(word) >= _PREFIX_LENGTH]
        concepts = dict.fromkeys([VERB_STEMS[stem] + VERB_MARK if stem in VERB_STEMS else stem for stem in stems])

        totals: dict[Tool, float] = {}
        for term in dict.fromkeys([*stems, *bigrams, *prefixes, *concepts]):
            for tool, score in self._index.find_term(term)[0].items():
                totals[tool] = totals.get(tool, 0) + score
        self._add_heading_bonuses(totals, concepts, scope)
        ranked = filter(scope.__contains__, sorted(totals, key=totals.__getitem__, reverse=True))
        scores = {tool: totals[tool] for tool in islice(ranked, limit)}

        named_tools = self._find_named_tools(query, scope)
        return named_tools, scores, bool(named_tools) or self._has_relevant_tool(stems, bigrams, scope)

    def _add_heading_bonuses(
        self, totals: dict[Tool, float], concepts: Collection[str], scope: Container[Tool]
    ) -> None:
        """BM25 penalizes long texts, so alone it can miss a tool whose name or first sentence equals the query."""
        similarities: dict[Tool, float] = {}
        for index, tool_sets in enumerate(zip(*[self._index.find_term(term)[1] for term in concepts], strict=True)):
            for tool, count in Counter(chain(*tool_sets)).items():
                if 2 * count >= len(concepts) and tool in scope:
                    squared_cosine = count**2 / (len(concepts) * max(self._get_heading_lengths(tool)[index], count))
                    similarities[tool] = max(similarities.get(tool, 0), squared_cosine**2)
        bonus = _HEADING_WEIGHT * max(totals.values(), default=0)
        for tool, similarity in similarities.items():
            totals[tool] += bonus * similarity

    def _get_heading_lengths(self, tool: Tool) -> tuple[int, int]:
        if tool not in self._heading_lengths:
            first_sentence = split_description(tool)[0]
            self._heading_lengths[tool] = len(extract_concepts(tool.name)), len(extract_concepts(first_sentence))
        return self._heading_lengths[tool]

    def _has_relevant_tool(self, stems: list[str], bigrams: list[str], scope: Container[Tool]) -> bool:
        """Return whether a tool has a subject of the query in a heading, or two or half of the subjects anywhere."""
        subjects = set(stems) - ACTION_STEMS or set(stems)
        # In any language, long words that differ in their last two letters are mostly inflections of one word.
        inflections = [subject[: max(len(subject) - 2, 6)] + PREFIX_MARK for subject in subjects if len(subject) > 5]
        for term in [*subjects, *inflections]:
            if any(map(scope.__contains__, chain(*self._index.find_term(term)[1]))):
                return True
        if any(tool in scope for term in bigrams for tool in self._index.find_term(term)[0]):
            return True
        counts = Counter(tool for subject in subjects for tool in self._index.find_term(subject)[0] if tool in scope)
        return any(count >= min(2, len(subjects) / 2) for count in counts.values())

    def _find_named_tools(self, query: str, scope: Container[Tool]) -> list[Tool]:
        """Return the tools that `query` names, alone or in a list. An ordinary word in a sentence is not a name."""
        if tools := self._find_by_name(query.strip(), scope):
            return tools
        parts = [part for part in _NAME_SEPARATOR.split(query) if _normalize_name(part) in self._by_name]
        matches = {part: tools[0] for part in parts if (tools := self._find_by_name(part, scope))}
        has_identifier = any(len(split_words(part)) > 1 for part in matches)
        if has_identifier or (matches and extract_concepts(query) <= extract_concepts(" ".join(matches))):
            return list(dict.fromkeys(matches.values()))
        return []

    def _find_by_name(self, name: str, scope: Container[Tool]) -> list[Tool]:
        """Return the tools whose normalized name equals that of `name`, with an exact match first."""
        tools = [tool for tool in self._by_name.get(_normalize_name(name), ()) if tool in scope]
        return sorted(tools, key=lambda tool: tool.name not in (name, name.strip("\"'`[]().")))


def _get_name_keys(tool: Tool, name_words: list[str]) -> Collection[str]:
    wire_name = to_wire_name(tool.name)
    if wire_name == tool.name:  # It is ASCII, so its words are already normalized.
        return ("".join(name_words) or wire_name,)
    return {_normalize_name(tool.name), _normalize_name(wire_name)}


def _normalize_name(name: str) -> str:
    """Return `name` case-folded and without separators."""
    return _NON_WORD.sub("", name).casefold() or name
