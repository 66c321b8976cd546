"""Define a tool once; any model can call it, and your function only ever sees valid arguments."""

from toolwire._registry import ToolRegistry
from toolwire.bus import Bus, Channel, ToolEvent, tool_channel
from toolwire.calls import (
    DecisionRecord,
    Grant,
    PendingCall,
    Progress,
    Resumption,
    Suspension,
    ToolCall,
    ToolDisplay,
    ToolKind,
    ToolResult,
)
from toolwire.dispatch.middleware import Execution, Middleware
from toolwire.dispatch.turn import Turn
from toolwire.errors import (
    ApprovalRequired,
    CallPending,
    DefinitionError,
    ExportError,
    InvalidArguments,
    InvalidDecision,
    MissingExtra,
    NotAllowed,
    NotRunnable,
    OutcomeUnknown,
    Problem,
    ProviderError,
    StoreError,
    ToolError,
    ToolTimeout,
    ToolwireError,
    UnknownCall,
    UnknownTool,
)
from toolwire.limits import Limits
from toolwire.pending.decisions import ANY_OWNER, SETTLE, Answer, Approve, Decision, Deny, Fail, Interrupt, Settlement
from toolwire.providers import Provider, ProviderName, register_provider
from toolwire.storage.base import Row, Store
from toolwire.storage.memory import MemoryStore
from toolwire.tools.context import Context
from toolwire.tools.input_adapter import Validator
from toolwire.tools.options import ToolOptions
from toolwire.tools.tool import Tool
lazy import toolwire.testing as testing
lazy from toolwire.history import convert_history, repair_history
lazy from toolwire.media import File, Image
lazy from toolwire.providers import CallDelta, CallEnded, CallStarted, Stream, StreamEvent, TextDelta, parse
lazy from toolwire.providers.history.convert import ConvertedHistory, Omission
lazy from toolwire.schema import Finding

registry: ToolRegistry = ToolRegistry()
"""A ready-made registry, for scripts."""

tool = registry.tool

__all__ = [
    "ANY_OWNER",
    "SETTLE",
    "Answer",
    "ApprovalRequired",
    "Approve",
    "Bus",
    "CallDelta",
    "CallEnded",
    "CallPending",
    "CallStarted",
    "Channel",
    "Context",
    "ConvertedHistory",
    "Decision",
    "DecisionRecord",
    "DefinitionError",
    "Deny",
    "Execution",
    "ExportError",
    "Fail",
    "File",
    "Finding",
    "Grant",
    "Image",
    "Interrupt",
    "InvalidArguments",
    "InvalidDecision",
    "Limits",
    "MemoryStore",
    "Middleware",
    "MissingExtra",
    "NotAllowed",
    "NotRunnable",
    "Omission",
    "OutcomeUnknown",
    "PendingCall",
    "Problem",
    "Progress",
    "Provider",
    "ProviderError",
    "ProviderName",
    "Resumption",
    "Row",
    "Settlement",
    "Store",
    "StoreError",
    "Stream",
    "StreamEvent",
    "Suspension",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolDisplay",
    "ToolError",
    "ToolEvent",
    "ToolKind",
    "ToolOptions",
    "ToolRegistry",
    "ToolResult",
    "ToolTimeout",
    "ToolwireError",
    "Turn",
    "UnknownCall",
    "UnknownTool",
    "Validator",
    "convert_history",
    "parse",
    "register_provider",
    "registry",
    "repair_history",
    "testing",
    "tool",
    "tool_channel",
]
