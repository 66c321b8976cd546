"""The topic list that `search_tools` returns when no tool matches."""

from collections import Counter
from collections.abc import Collection
from itertools import accumulate, chain, islice, takewhile

from toolwire.search.tokenizer import ACTION_STEMS, STOP_WORDS, split_words, stem_word
from toolwire.tools.tool import Tool

_MAX_LENGTH = 300
_MAX_TOPIC_LENGTH = 30
# A sample of this many names is enough to find the most frequent words.
_SAMPLE_SIZE = 1000


def summarize_topics(tools: Collection[Tool]) -> str:
    """Return the most frequent tags of `tools`, then the most frequent name words, within `_MAX_LENGTH` characters."""
    tags = Counter(tag for tool in tools for tag in tool.tags)
    sample = islice(tools, 0, None, len(tools) // _SAMPLE_SIZE + 1)
    words = Counter(chain.from_iterable(split_words(tool.name) for tool in sample))
    candidates = [tag for tag, _ in tags.most_common()] + [word for word, _ in words.most_common() if _is_topic(word)]
    topics = [topic for topic in dict.fromkeys(candidates) if len(topic) <= _MAX_TOPIC_LENGTH]
    prefixes = accumulate(topics, lambda text, topic: f"{text}, {topic}")
    return max(takewhile(lambda text: len(text) <= _MAX_LENGTH, prefixes), key=len, default="")


def _is_topic(word: str) -> bool:
    return len(word) > 1 and not word.isdigit() and word not in STOP_WORDS and stem_word(word) not in ACTION_STEMS
