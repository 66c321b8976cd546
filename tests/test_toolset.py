from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from toolwire import Tool, ToolCall, ToolRegistry


def test_subset_inherits_parent_guards_and_does_not_share_its_own(tools, run_turn):
    tools.register(lambda: "read", name="read")
    subset = tools.subset(["read"])
    subset.guard(lambda run: run.context.value != "blocked in subset")
    tools.guard(lambda run: run.context.value != "blocked in parent")

    def get_status(registry, context):
        return run_turn(registry, ("read", {}), context=context).results[0].status

    assert [get_status(subset, "blocked in subset"), get_status(subset, "blocked in parent")] == ["error", "error"]
    assert [get_status(tools, "blocked in subset"), get_status(tools, "blocked in parent")] == ["ok", "error"]


def test_subset_middleware_does_not_apply_to_parent(tools):
    def make_suffix_middleware(suffix):
        @contextmanager
        def append_suffix(run):
            yield
            run.value += suffix

        return append_suffix

    tools.register(lambda: "value", name="f")
    subset = tools.subset(["f"])
    subset.use(make_suffix_middleware(" subset"))
    assert (tools.call("f", {}), subset.call("f", {})) == ("value", "value subset")
    tools.use(make_suffix_middleware(" parent"))
    assert (tools.call("f", {}), subset.call("f", {})) == ("value parent", "value parent subset")


def test_register_and_unregister_are_thread_safe_during_dispatch_and_export(tools):
    tools.register(lambda: "steady", name="steady")

    def register_and_unregister():
        for number in range(300):
            tools.register(Tool(name=f"tool_{number}", input_schema={"type": "object"}))
            if number % 2:
                tools.unregister(f"tool_{number - 1}")

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(register_and_unregister)
        while not future.done():
            turn = tools.dispatch_calls([ToolCall("1", "steady", {}), ToolCall("2", "missing", {})])
            assert [result.status for result in turn.results] == ["ok", "error"]
            assert tools.to_anthropic()[0]["name"] == "steady"
        future.result()
    assert len(tools.to_anthropic()) == len(tools) == 151


def test_subset_change_does_not_affect_equal_subsets():
    tools = ToolRegistry()
    for name in ("a", "b", "c"):
        tools.register(Tool(name=name, description="Old."))

    def export_descriptions(registry):
        return [(tool["name"], tool["description"]) for tool in registry.export("anthropic")]

    first, second = tools.subset(["c", "a"]), tools.subset(["a", "c"])
    expected = [("a", "Old."), ("c", "Old.")]
    assert export_descriptions(first) == expected
    first.unregister("a")
    assert export_descriptions(first) == expected[1:]
    assert export_descriptions(second) == export_descriptions(tools.subset(["a", "c"])) == expected
    tools.register(Tool(name="a", description="New."), replace=True)
    assert export_descriptions(tools.subset(["a", "c"])) == [("a", "New."), ("c", "Old.")]
    assert export_descriptions(second) == expected
