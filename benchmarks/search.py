"""Tool search beside the peers: miss rate and speed.

Pass `misses` or `speed` for one table, and `misses minilm` to add a transformer model.

The labeled sets are not part of this repository. Set TOOLWIRE_SEARCH_SETS to a directory of JSON files with `tools`
(name, description, input_schema) and `queries` (query, answers). The weights were chosen on the even-numbered queries
of BFCL's "live multiple" set and of a sample of ToolE, so the odd-numbered ones are reported as held out.
"""

import gc
import json
import logging
import os
import sys
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from random import Random
from statistics import median
from time import process_time

import fastmcp.tools
import toolregistry
from fastmcp.server.transforms.search import BM25SearchTransform
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets._tool_search import keywords_search

from benchmarks import minilm
from benchmarks.timing import LOOP, format_duration, print_table
from tests import corpus
from toolwire import DefinitionError, Tool, ToolRegistry
from toolwire.search.tokenizer import stem_word

SETS_DIRECTORY = Path(os.environ.get("TOOLWIRE_SEARCH_SETS", corpus.CORPUS_DIRECTORY.parent / "search"))
STATIC_MODEL = "minishlab/potion-base-8M"
RESULT_LIMIT = 5
MAX_SECONDS_PER_CANDIDATE = 1


def create_registry(specs, **settings):
    tools = ToolRegistry(**{"defer_loading": True, **settings})
    for spec in specs:
        tools.register(Tool(name=spec["name"], description=spec["description"], input_schema=spec["input_schema"]))
    return tools


# Each builder takes tool specs, and returns a function from a query to the names of the top five tools.


def build_toolwire_search(specs, **settings):
    tools = create_registry(specs, **settings)
    return lambda query: [tool.name for tool in tools.search(query, RESULT_LIMIT)]


def build_pydantic_ai_search(specs):
    tools = [ToolDefinition(name=spec["name"], description=spec["description"]) for spec in specs]
    return lambda query: keywords_search(None, [query], tools)[:RESULT_LIMIT]


def build_fastmcp_search(specs):
    transform = BM25SearchTransform(max_results=RESULT_LIMIT)
    tools = [
        fastmcp.tools.Tool(name=spec["name"], description=spec["description"], parameters=spec["input_schema"])
        for spec in specs
    ]
    return lambda query: [tool.name for tool in LOOP.run_until_complete(transform._search(tools, query))]


def build_toolregistry_search(specs):
    registry = toolregistry.ToolRegistry()
    names = {}
    for spec in specs:
        tool = toolregistry.Tool(
            name=spec["name"], description=spec["description"], parameters=spec["input_schema"], callable=print
        )
        registry.register(tool)
        names[tool.name] = spec["name"]
    get_discovery = cache(registry.enable_tool_discovery)  # Builds the index, which belongs to the first search.
    return lambda query: [names.get(match["name"]) for match in get_discovery().discover(query, RESULT_LIMIT)]


def build_subset_search(specs, *, defer_loading, subset_count):
    """Each search takes one of `subset_count` random tenths of the tools, exports it and searches it."""
    tools = create_registry(specs, defer_loading=defer_loading)
    generator = Random(0)
    selections = cycle([generator.sample(list(tools), len(tools) // 10) for _ in range(subset_count)])
    tools.export("openai")

    def search_subset(query):
        subset = tools.subset(next(selections))
        subset.export("openai")
        return subset.search(query, RESULT_LIMIT)

    return search_subset


def build_preselection(specs):
    tools = create_registry(specs, defer_loading=False)
    return lambda query: tools.subset(tools.search(query, 3)).export("openai")


PEERS = {
    "pydantic-ai": build_pydantic_ai_search,
    "fastmcp": build_fastmcp_search,
    "toolregistry": build_toolregistry_search,
}


def measure_miss_rate(search, queries):
    """Format the fraction of `queries` with no correct tool in the top five: overall, and in the held-out half."""
    missed = [set(query["answers"]).isdisjoint(search(query["query"])) for query in queries]
    held_out = missed[1::2]
    return f"{sum(missed) / len(missed):.1%} ({sum(held_out) / len(held_out):.1%})"


def print_miss_rates(sets):
    candidates = {"toolwire": build_toolwire_search, **PEERS}
    candidates["toolwire, embed= potion-base-8M"] = partial(build_toolwire_search, embed=STATIC_MODEL)
    if "minilm" in sys.argv:
        candidates["toolwire, embed= all-MiniLM-L6-v2"] = lambda specs: build_toolwire_search(specs, embed=minilm.embed)
    rows = (
        [name, *(measure_miss_rate(build(data["tools"]), data["queries"]) for data in sets.values())]
        for name, build in candidates.items()
    )
    print_table(["Top-five misses (held out)", *sets], rows)


def time_query(search, query):
    start = process_time()
    search(query)
    return process_time() - start


def measure_search_time(build, specs, queries):
    """Format the median search time, and the best first search, which indexes. A slow peer runs fewer `queries`."""
    first = float("inf")
    for _ in range(5 if len(specs) < 1000 else 2):
        gc.unfreeze()
        search = build(specs)
        stem_word.cache_clear()
        gc.collect()
        gc.freeze()
        first = min(first, time_query(search, "build the index"))
    seconds = []
    for query in queries:
        seconds.append(time_query(search, query))
        if sum(seconds) > MAX_SECONDS_PER_CANDIDATE:
            break
    return f"{format_duration(median(seconds))} ({format_duration(first)})"


def print_search_times(specs, queries):
    candidates = {
        "toolwire": build_toolwire_search,
        **PEERS,
        "toolwire, embed= potion-base-8M": partial(build_toolwire_search, embed=STATIC_MODEL),
        "toolwire, search, subset and export of three": build_preselection,
        "toolwire, a new deferred tenth": partial(build_subset_search, defer_loading=True, subset_count=100),
        "toolwire, a new loaded tenth": partial(build_subset_search, defer_loading=False, subset_count=100),
        "toolwire, one of five loaded tenths": partial(build_subset_search, defer_loading=False, subset_count=5),
    }
    samples = [sample_specs(source, count) for source in (specs, truncate_specs(specs)) for count in (500, 10_000)]
    rows = (
        [name, *(measure_search_time(build, sample, queries) for sample in samples)]
        for name, build in candidates.items()
    )
    print_table(["One search, median CPU time (the first)", "500 tools", "10,000", "500 short", "10,000 short"], rows)


def truncate_specs(specs):
    """Return `specs` with ten words of description, and two parameters that have none."""
    return [
        {
            "name": spec["name"],
            "description": " ".join(spec["description"].split()[:10]),
            "input_schema": {
                "type": "object",
                "properties": {
                    name: {"type": "string"} for name in islice(spec["input_schema"].get("properties", ()), 2)
                },
            },
        }
        for spec in specs
    ]


def load_corpus_specs():
    """Return the valid corpus tools, with normalized schemas so that the peers accept them too."""
    specs = []
    for line in corpus.load_records("tools"):
        try:
            tool = Tool(name=line["name"], description=line["description"], input_schema=line["input_schema"])
        except DefinitionError:
            continue
        specs.append({"name": tool.name, "description": tool.description, "input_schema": tool.input_schema})
    return specs


def sample_specs(specs, count):
    """Return `count` evenly spaced `specs`, repeated if there are too few, each with a unique name."""
    sample = specs[:: max(len(specs) // count, 1)]
    return [{**spec, "name": f"{spec['name']}_{n}"} for n, spec in enumerate(islice(cycle(sample), count))]


def load_datasets():
    """Return the labeled sets, the corpus tools, and a sample of the queries."""
    sets = {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in sorted(SETS_DIRECTORY.glob("*.json"))}
    specs = load_corpus_specs()
    if not sets or not specs:
        sys.exit("No search sets or no corpus: set TOOLWIRE_SEARCH_SETS and TOOLWIRE_CORPUS to their directories.")
    logging.disable(logging.WARNING)
    queries = [query["query"] for data in sets.values() for query in data["queries"][::50]]
    Random(0).shuffle(queries)
    return sets, specs, queries


def main():
    sets, specs, queries = load_datasets()
    table_names = sys.argv[1:] or ["misses", "speed"]
    if "misses" in table_names:
        print_miss_rates(sets)
    if "speed" in table_names:
        print_search_times(specs, queries)


if __name__ == "__main__":
    main()
