"""The code mode extension: the `run_code` tool, its description, and the names that tools have in a program."""

import keyword
import re
from collections import defaultdict
from collections.abc import Iterable
from copy import copy
from functools import partial
from importlib.util import find_spec
from time import time
from typing import Any

from toolwire.calls import Resumption, SuspensionPolicy
from toolwire.code_mode.checks import BUILTINS, MODULE_NAMES, SyntaxTree, check_program
from toolwire.code_mode.result_types import describe_result_type
from toolwire.dispatch.prepared import PreparedCall
from toolwire.dispatch.turn_runner import TurnRunner
from toolwire.errors import MissingExtra
from toolwire.extension import Extension
from toolwire.schema import to_wire_name
from toolwire.tools.context import Context
from toolwire.tools.tool import Tool
from toolwire.toolset import ToolSet
lazy from toolwire.code_mode.execution import ProgramExecution, ProgramState

RUN_CODE = "run_code"

_DESCRIPTION = f"""\
Run a Python program that calls your other tools. Use it for loops, dependent calls, or to filter large results.
Each tool is an async function with keyword arguments that returns JSON data: `row = await tool(id=1)`. Run \
independent calls with `await asyncio.gather(*calls)`, so that any approvals are asked together. A failed call raises \
RuntimeError, and a denied one PermissionError; `return_exceptions=True` works.
You get the last expression and what you print. Nothing is kept between programs.
No files, network, yield or async with. Modules: {MODULE_NAMES}."""
_INPUT_SCHEMA = {
    "type": "object",
    "properties": {"code": {"type": "string"}},
    "required": ["code"],
    "additionalProperties": False,
}


class CodeMode(Extension):
    """Adds `run_code` to the registry or subset of `runner`, which also dispatches the calls of its programs."""

    reserved_names = frozenset({RUN_CODE})

    def __init__(self, runner: TurnRunner) -> None:
        if find_spec("pydantic_monty") is None:
            raise MissingExtra("code")
        self._runner = runner
        self._snapshot: tuple[int, dict[str, str], Tool] | None = None

    def create_subset(self, runner: TurnRunner) -> Extension:
        return CodeMode(runner)

    def list_tools(self, toolset: ToolSet) -> list[Tool]:
        return [self._get_snapshot(toolset)[1]]

    def describe_tool(self, toolset: ToolSet, tool: Tool) -> str:
        identifier = self._get_snapshot(toolset)[0].get(tool.name)
        return f"In run_code: {identifier} -> {describe_result_type(tool) or 'Any'}" if identifier else ""

    def _get_snapshot(self, toolset: ToolSet) -> tuple[dict[str, str], Tool]:
        """Return the identifier for each tool name, and `run_code`, cached until `toolset` changes."""
        version, snapshot = toolset.version, self._snapshot
        if snapshot is None or snapshot[0] != version:
            identifiers = _assign_identifiers(tool.name for tool in toolset)
            snapshot = self._snapshot = (version, identifiers, self._create_tool(toolset, identifiers))
        return snapshot[1:]

    def _create_tool(self, toolset: ToolSet, identifiers: dict[str, str]) -> Tool:
        return Tool(
            name=RUN_CODE,
            label="Run code",
            description=_DESCRIPTION + _describe_functions(toolset, identifiers),
            input_schema=_INPUT_SCHEMA,
            execute=self._start_program,
            on_resume=self._resume_program,
            suspendable=SuspensionPolicy(is_stored_first=False, is_replayable=True),
            inline=True,  # The registry's timeout then applies to each call of the program, and not to all of them.
        )

    def _start_program(self, arguments: dict[str, Any], context: Context[Any]) -> Any:
        prepared = context._prepared
        return ProgramExecution(self._runner, prepared, arguments["code"], partial(self._create_state, prepared))

    def _create_state(self, prepared: PreparedCall, tree: SyntaxTree) -> ProgramState:
        toolset = self._runner.dispatcher.toolset
        identifiers, _ = self._get_snapshot(toolset)
        tools = {identifier: tool for name, identifier in identifiers.items() if (tool := toolset.get(name))}
        check_program(tree, tools, "".join(each.get_unknown_tool_hint(toolset) for each in toolset.extensions))
        return {
            "id": str(prepared.idempotency_key),
            "started_at": prepared.stored.created_at.timestamp() if prepared.stored else time(),
            "tool_names": {identifier: tools[identifier].name for identifier in tree.loads if identifier in tools},
            "journal": [],
        }

    def _resume_program(self, resumption: Resumption[Any], context: Context[Any]) -> Any:
        state: ProgramState = resumption.state
        runner, dispatcher = self._runner, self._runner.dispatcher
        if not all(name in dispatcher.toolset for name in state["tool_names"].values()):
            # An approver's subset need not have all the program's tools. Its guards and middleware still apply.
            runner = copy(runner)
            runner.dispatcher = dispatcher.create_subset(dispatcher.root.toolset)
        return ProgramExecution(runner, context._prepared, resumption.input["code"], lambda _: state)


def _assign_identifiers(names: Iterable[str]) -> dict[str, str]:
    """Return a distinct identifier for each name, whatever their order. A name that is a free identifier keeps it."""
    candidates = {name: re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII) for name in names}
    used = {*BUILTINS, *keyword.kwlist, "asyncio"}
    identifiers = {}
    for name in sorted(candidates, key=lambda name: (candidates[name] != name, name)):
        identifier = candidates[name] if candidates[name][0] != "_" else f"tool{to_wire_name(candidates[name])}"
        while identifier in used:
            identifier += "_"
        used.add(identifier)
        identifiers[name] = identifier
    return identifiers


def _describe_functions(toolset: ToolSet, identifiers: dict[str, str]) -> str:
    """List what the other declarations do not say: result types, and identifiers that differ from the tool's name."""
    labels_by_type: defaultdict[str, list[str]] = defaultdict(list)
    for tool in toolset:
        if tool.name in identifiers and not toolset.is_deferred(tool):
            identifier, wire_name, result_type = (
                identifiers[tool.name],
                to_wire_name(tool.name),
                describe_result_type(tool),
            )
            if identifier != wire_name:
                labels_by_type[result_type or "Any"].append(f"{identifier} (for {wire_name})")
            elif result_type:
                labels_by_type[result_type].append(identifier)
    lines = [f"\n{', '.join(labels)} -> {result_type}" for result_type, labels in labels_by_type.items()]
    return "\nResults (? marks an optional key):" + "".join(lines) if lines else ""
