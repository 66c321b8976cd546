"""Find the calls and results in a history, and pair each result with its call."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from toolwire.calls import CALL_TOOL, ToolCall
from toolwire.providers.base import Provider
from toolwire.providers.history.base import HistoryFormat
from toolwire.providers.history.blocks import REMOVED, get_value
from toolwire.providers.history.neutral import HistoryBlock
from toolwire.providers.payload import as_string, view


class BlockLocation(NamedTuple):
    """The message index and block index of a block in a history."""

    message: int
    block: int | None
    """None if the message itself is the block."""


@dataclass(eq=False)
class HistoryEntry:
    """A call or a result, with its location in the history."""

    block: Any
    info: HistoryBlock
    location: BlockLocation
    results: list[HistoryEntry] = field(default_factory=list)
    """For a call, its results. Only an open-ended call has several."""

    @property
    def id(self) -> str:
        call_id = get_value(self.block, self.info.id_path)
        return "" if call_id is None else str(call_id)

    @property
    def name(self) -> str:
        return as_string(get_value(self.block, self.info.name_path))

    @property
    def target_name(self) -> str:
        """The name of the tool that a call runs. For `call_tool`, it is in the arguments."""
        if self.name.rstrip("_") != CALL_TOOL:
            return self.name
        arguments = ToolCall(None, self.name, get_value(self.block, self.info.arguments_path)).arguments
        return as_string(view(arguments).get("name"))

    @property
    def accepts_result(self) -> bool:
        return not self.results or self.info.is_open_ended or self.results[-1].info.is_open_ended

    def to_call(self, provider: Provider) -> ToolCall:
        """Parse a function call. Any other call has only its name."""
        block = view(self.block)
        return provider.to_call(block) if provider.is_call(block) else ToolCall(None, self.name, None)


@dataclass
class HistoryTurn:
    """The calls of one assistant turn."""

    calls: list[HistoryEntry]
    end: int
    """The index of the turn's last message."""


def find_turns(history_format: HistoryFormat, messages: list[Any]) -> tuple[list[HistoryTurn], list[HistoryEntry]]:
    """Return the turns in `messages` with their calls paired, and all results, paired or not."""
    turns: list[HistoryTurn] = []
    results: list[HistoryEntry] = []
    unpaired: list[HistoryEntry] = []
    open_calls = _OpenCalls(ids_are_optional=not history_format.id_patterns)
    has_started = False
    for index, message in enumerate(messages):
        if message is REMOVED:
            if turns and turns[-1].end == index - 1:
                turns[-1].end = index
            continue
        entries = _list_entries(history_format, message, index)
        calls = [entry for entry in entries if entry.info.role == "call"]
        new_results = [entry for entry in entries if entry.info.role == "result"]
        for result in new_results:
            # The call of a leading result was trimmed, even if a later call has the same ID.
            if not open_calls.match_result(result) and has_started:
                unpaired.append(result)
        results += new_results
        if not new_results and view(message).get("role") not in ("system", "developer"):
            has_started = True

        follows_turn = turns and turns[-1].end == index - 1 and not new_results
        if follows_turn and history_format.is_turn_continuation(view(turns[-1].calls[0].block), view(message)):
            turns[-1].calls += calls
            turns[-1].end = index
        elif calls:
            turns.append(HistoryTurn(calls, index))
            open_calls.start_turn()
        for call in calls:
            open_calls.add(call)

    _match_early_results([call for turn in turns for call in turn.calls], unpaired)
    return turns, results


def _list_entries(history_format: HistoryFormat, message: Any, index: int) -> list[HistoryEntry]:
    fields = view(message)
    if info := history_format.describe_block(fields):
        return [HistoryEntry(message, info, BlockLocation(index, None))]
    blocks = history_format.list_blocks(fields)
    return [
        HistoryEntry(blocks[block_index], block_info, BlockLocation(index, block_index))
        for block_index, block_info in enumerate(history_format.describe_blocks(fields))
        if block_info
    ]


def _match_early_results(calls: list[HistoryEntry], unpaired: list[HistoryEntry]) -> None:
    """Pair `unpaired` results that precede their calls, where the ID is unambiguous."""
    id_counts = Counter(call.id for call in calls)
    unanswered = {call.id: call for call in calls if call.id and id_counts[call.id] == 1}
    for result in unpaired:
        call = unanswered.get(result.id)
        if call and not call.results and not call.info.is_open_ended:
            call.results.append(result)


class _OpenCalls:
    """The candidate calls for a result: those of the latest turn with its ID, or of the latest turn if it has none."""

    def __init__(self, *, ids_are_optional: bool) -> None:
        self._ids_are_optional = ids_are_optional
        self._by_id: dict[str, deque[HistoryEntry]] = {}
        self.start_turn()

    def start_turn(self) -> None:
        self._ids_in_turn: set[str] = set()
        self._by_name: dict[str, deque[HistoryEntry]] = defaultdict(deque)
        self._without_id_by_name: dict[str, deque[HistoryEntry]] = defaultdict(deque)

    def add(self, call: HistoryEntry) -> None:
        if call.id not in self._ids_in_turn:
            self._ids_in_turn.add(call.id)
            self._by_id[call.id] = deque()
        self._by_id[call.id].append(call)
        for name in {call.name, ""}:  # A result without a name matches the next call of any name.
            self._by_name[name].append(call)
            if not call.id:
                self._without_id_by_name[name].append(call)

    def match_result(self, result: HistoryEntry) -> bool:
        """Append `result` to the first call that accepts it. Return False if there is none."""
        calls = self._get_candidates(result)
        while calls and not calls[0].accepts_result:
            calls.popleft()
        if calls:
            calls[0].results.append(result)
        return len(calls) > 0

    def _get_candidates(self, result: HistoryEntry) -> deque[HistoryEntry]:
        if self._ids_are_optional and not result.id:
            return self._by_name[result.name]
        if self._ids_are_optional and result.id not in self._by_id:  # Some clients set IDs only on results.
            return self._without_id_by_name[result.name]
        return self._by_id.get(result.id, deque())
