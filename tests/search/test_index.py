"""Matching and ranking in `ToolRegistry.search`."""

import json
import os
import random
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pytest

from tests import corpus
from toolwire import Tool, ToolRegistry


def create_registry(**descriptions):
    tools = ToolRegistry()
    for name, description in descriptions.items():
        tools.register(Tool(name=name, description=description))
    return tools


def search_names(tools, query, **options):
    return [tool.name for tool in tools.search(query, **options)]


@pytest.fixture
def tools():
    return create_registry(
        get_weather="Tell the temperature in a city.",
        sendEmail="Deliver a message to an address.",
        getHTTPStatus="Check whether a site is up.",
        refund="Pay money back for an order.",
    )


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("What is the weather in Oslo?", "get_weather"),
        ("email", "sendEmail"),
        ("http", "getHTTPStatus"),
        ("refunding orders", "refund"),
        ("TEMPERATURES", "get_weather"),
    ],
)
def test_search_matches_names_and_descriptions(tools, query, name):
    assert search_names(tools, query) == [name]


@pytest.mark.parametrize("query", ["", "  ", "?!", "quantum entanglement", "What is it for?"])
def test_search_unrelated_query_returns_empty_list(tools, query):
    assert search_names(tools, query) == []


def test_search_matches_tags_labels_parameters_and_enum_values(tools):
    @tools.tool(tags=["billing"], label="Exchange desk")
    def convert(isoCode: str, unit: Literal["kelvin", "celsius"]):
        """Convert.

        Args:
            isoCode: A currency.
        """

    for query in ("billing", "desk", "iso", "kelvin", "currencies"):
        assert search_names(tools, query) == ["convert"]


@pytest.mark.parametrize("query", ["list", "LIST", " `list` "])
def test_search_ranks_exact_name_first(query):
    tools = create_registry(
        list_lists="List a list of lists.", list="Show what there is, in many more words than that."
    )
    assert search_names(tools, query) == ["list", "list_lists"]


def test_search_matches_any_naming_style_with_exact_name_first():
    tools = create_registry(**{"getUser": "", "get_user": "", "crm/find user": ""})
    assert search_names(tools, "get_user")[:2] == ["get_user", "getUser"]
    assert search_names(tools, tools.export("openai")[2]["function"]["name"])[0] == "crm/find user"


def create_api_registry():
    resources = ("invoice", "customer", "order", "refund", "warehouse_shelf_label")
    names = [f"{verb}_{resource}" for verb in ("get", "list", "create", "update", "delete") for resource in resources]
    return create_registry(ping="Check the service.", **{name: name.replace("_", " ") for name in names})


@pytest.mark.parametrize(
    "template", ["{} {} {}", "{}, {} and {}", "select:{},{},{}", '["{}", "{}", "{}"]', "I need `{}`, `{}` or {}."]
)
def test_search_several_names_returns_each_in_query_order(template):
    names = ["list_warehouse_shelf_label", "ping", "get_invoice"]
    assert search_names(create_api_registry(), template.format(*names))[:3] == names
    assert search_names(create_api_registry(), template.format(*names), limit=2) == names[:2]


def test_search_word_in_sentence_is_not_treated_as_name():
    tools = create_registry(list="Show the files.", find_invoices="List the overdue invoices.")
    assert search_names(tools, "list overdue invoices")[0] == "find_invoices"


@pytest.mark.parametrize(
    "query", ["get the horoscope", "remove a wine stain", "quantum physics", "best dog park nearby"]
)
def test_search_incidental_shared_words_return_empty_list(query):
    tools = create_api_registry()
    tools.register(Tool(name="count_stock", description="Count a quantity. It is best to run this at night."))
    assert search_names(tools, query) == []


def test_search_after_random_changes_equals_search_of_new_registry():
    generator = random.Random(0)
    words = ["apple", "apples", "GitHub", "remove", "delete", "pear", "plum", "天气"]
    tools = ToolRegistry()
    for _ in range(200):
        name = f"{generator.choice(words)}_{generator.randrange(2)}"
        if name in tools and generator.random() < 0.7:
            tools.unregister(name)
        else:
            tools.register(Tool(name=name, description=" ".join(generator.sample(words, 2))), replace=True)
        query = generator.choice(words)
        rebuilt = ToolRegistry.from_manifest(tools.manifest())
        assert set(search_names(tools, query, limit=99)) == set(search_names(rebuilt, query, limit=99))


def test_search_stop_words_distinguish_names():
    tools = create_registry(turn_off="Switch a lamp.", turn_on="Switch a lamp.", who_am_i="", log_in="")
    assert search_names(tools, "turn on the lamp")[0] == "turn_on"
    assert search_names(tools, "who am I, please") == ["who_am_i"]
    assert search_names(tools, "login page") == ["log_in"]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("北京明天的天气怎么样", "zh"),
        ("雨", "zh"),
        ("メールを送りたい", "ja"),
        ("GitHub", "ja"),
        ("주문을 취소해 주세요", "ko"),
        ("meteo", "fr"),
        ("PRÉVISIONS", "fr"),
        ("strasse", "de"),
        ("alle Rechnungen meiner Kunden", "de"),
        ("документов", "ru"),
        ("मौसम", "hi"),
    ],
)
def test_search_matches_non_english_queries(query, name):
    tools = create_registry(
        zh="查询城市的天气预报和降雨",
        ja="GitHubからメールを送信します",
        ko="주문 취소",
        fr="Donne les previsions de la météo",
        de="Findet eine Straße oder Rechnung",
        ru="Найти документы",
        hi="आज का मौसम बताओ",
    )
    assert search_names(tools, query)[0] == name


def test_search_first_sentence_match_ranks_first_despite_long_description():
    tools = ToolRegistry()
    details = " ".join(f"detail{number}" for number in range(300))
    tools.register(Tool(name="op_1", description=f"Delete a repository\n\n{details}"))
    for number in range(150):
        tools.register(Tool(name=f"remove_repository_part{number}", description="Remove a part of a repository."))
    assert search_names(tools, "remove repositories")[0] == "op_1"


def test_search_matches_verb_synonyms():
    tools = ToolRegistry()
    for verb in ("get", "create", "delete", "update"):
        tools.register(Tool(name=f"{verb}_calendar_entry"))
    assert search_names(tools, "remove the entry for Monday")[0] == "delete_calendar_entry"


def test_search_large_registry_prefers_rare_terms_and_falls_back_for_subset():
    tools = ToolRegistry()
    for number in range(2000):
        description = "Export a report." if number % 10 else "Export a report on zebras."
        tools.register(Tool(name=f"job{number}", description=description))
    assert all("zebras" in tool.description for tool in tools.search("report about zebras"))
    assert search_names(tools.subset(["job1"]), "report about zebras") == ["job1"]


def test_search_ignores_punctuation_and_control_characters(tools):
    fragments = [*"\"'*^:(){}-+,;\\%\0\ud800\u0301²ー", " NEAR ", " OR ", " AND ", " NOT ", "name:", "x" * 90]
    generator = random.Random(1)
    for _ in range(300):
        noise = "".join(generator.choices(fragments, k=8))
        assert "refund" in search_names(tools, f"{noise} money {noise}")
    assert search_names(tools, "money " + "zz " * 1_000_000) == ["refund"]


def test_search_applies_limit_and_validates_arguments(tools):
    report_tools = create_registry(**{f"report_{number}": "" for number in range(9)})
    assert search_names(report_tools, "report") == [f"report_{number}" for number in range(5)]
    assert len(search_names(report_tools, "report", limit=100)) == 9
    assert search_names(report_tools, "report", limit=0) == []
    with pytest.raises(ValueError, match="limit"):
        report_tools.search("report", limit=-1)
    with pytest.raises(TypeError, match="query"):
        report_tools.search(["report"])


def test_search_reflects_registration_changes(tools):
    assert search_names(tools, "money") == ["refund"]
    tools.register(Tool(name="refund", description="Undo a purchase."), replace=True)
    tools.register(Tool(name="wire", description="Move money."))
    assert (search_names(tools, "money"), search_names(tools, "purchase")) == (["wire"], ["refund"])
    tools.unregister("wire")
    assert search_names(tools, "money") == search_names(tools, "wire") == []


def test_search_on_subset_returns_only_its_tools(tools):
    subset = tools.subset(["refund"])
    assert search_names(subset, "weather") == search_names(subset, "get_weather") == []
    tools.unregister("refund")
    subset.register(Tool(name="wire", description="Move money."))
    assert sorted(search_names(subset, "money")) == ["refund", "wire"]
    assert search_names(tools, "money") == []


def test_subset_filters_by_tags(tools):
    tools.register(Tool(name="pay", tags=["billing"]))
    tools.register(Tool(name="ship", tags=["post", "orders"]))
    assert [tool.name for tool in tools.subset(tags=["billing", "orders"])] == ["pay", "ship"]
    assert [tool.name for tool in tools.subset(["ship", "refund"], tags="post")] == ["ship"]


def test_search_is_thread_safe_during_registration(tools):
    def register_and_search(number):
        tools.register(Tool(name=f"job_{number}", description=f"Handles q{number}x."))
        return search_names(tools, f"q{number}x")[0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(register_and_search, range(100))) == [f"job_{number}" for number in range(100)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_search_works_in_forked_process(tools):
    tools.search("money")
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        try:
            os._exit(search_names(tools, "money") != ["refund"])
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(("name", "max_miss_rate"), [("bfcl", 0.08), ("toole", 0.345)])
def test_search_labeled_queries_miss_rate_below_threshold(name, max_miss_rate):
    path = corpus.CORPUS_DIRECTORY.parent / "search" / f"{name}.json"
    if not path.exists():
        pytest.skip("no labelled search sets beside the corpus")
    data = json.loads(path.read_text(encoding="utf-8"))
    tools = ToolRegistry()
    for spec in data["tools"]:
        tools.register(Tool(**spec))
    missed = [set(query["answers"]).isdisjoint(search_names(tools, query["query"])) for query in data["queries"]]
    assert sum(missed) / len(missed) < max_miss_rate
