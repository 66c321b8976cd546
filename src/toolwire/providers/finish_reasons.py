"""Normalized finish reasons, and the rule for which calls may be executed after each."""

from collections.abc import Mapping
from typing import Any, Literal

from toolwire.calls import Stop
lazy from toolwire._utils.json_repair import to_strict_json
lazy from toolwire.providers.payload import is_json_object

FinishReason = Stop | Literal["unstated", "bare"]
"""The value "unstated" is a response without a finish reason. "bare" is a message passed without its response."""

NO_FINISH_REASON = "the response ended without a finish reason"
"""The `stop_detail` of an interrupted response, as opposed to one truncated at a token limit."""

INCOMPLETE_ARGUMENTS = (
    "This call did not run: its arguments are incomplete, so it may have been cut off. Send the call again."
)
ARGUMENTS_TOO_LONG = "This call did not run: its arguments are longer than the limit of {} characters."

TOOL_CALL_REASONS = ("tool_calls", "tool_use")
"""The finish reasons that indicate calls in a Chat Completions choice."""

FINAL_ABNORMAL_STOPS = ("cut_off", "failed", "refused")
"""The abnormal finish reasons of a turn that cannot be resumed."""

_REFUSALS = {
    "cut_off": "This call did not run: the response was cut off before it was finished. Send the call again.",
    "refused": "This call did not run: the response was stopped by a refusal or a content filter.",
    "failed": "This call did not run: the response ended with an error. Send the call again.",
    "continue": "This call did not run: the response was paused before it was finished. Send the call again.",
}

_REASONS: Mapping[FinishReason, str] = {
    "done": "stop tool_calls function_call tool_use end_turn stop_sequence eos eos_token "
    "completed requires_action idle load unload",
    "cut_off": "length max_tokens max_output_tokens model_length model_context_window_exceeded "
    "incomplete budget_exceeded",
    "continue": "pause_turn compaction continuation requires_continuation",
    "refused": "refusal content_filter content_filtered guardrail_intervened sensitive safety recitation blocklist "
    "prohibited_content spii language model_armor escalation image_safety image_prohibited_content image_recitation",
    "failed": "error failed cancelled abort timeout server_timeout network_error insufficient_system_resource "
    "schema_enforcement_failed malformed_function_call malformed_response malformed_model_output malformed_tool_use "
    "unexpected_tool_call too_many_tool_calls missing_thought_signature pup_limited_disabled "
    "other image_other no_image",
}

FINISH_REASONS: Mapping[str, FinishReason] = {
    reason: finish_reason for finish_reason, reasons in _REASONS.items() for reason in reasons.split()
}
"""The lowercase finish reasons of all providers. Gateways forward them across formats, so one table holds all."""


def is_abnormal(finish_reason: FinishReason) -> bool:
    """Return whether the provider stopped the response before the model finished."""
    return finish_reason in _REFUSALS


def get_refusal(finish_reason: FinishReason, arguments: Any, *, detects_truncation: bool) -> str | None:
    """Return the message that tells the model why a call is not executed, or None if it may be.

    Args:
        finish_reason: The finish reason of the call's response.
        arguments: The raw arguments: text, a parsed value, or None.
        detects_truncation: Whether `arguments` is the model's raw text, so that truncation is visible.
    """
    if finish_reason == "cut_off" and detects_truncation and is_json_object(arguments):
        return None
    if is_abnormal(finish_reason):
        return _REFUSALS[finish_reason]
    if finish_reason == "unstated" and arguments is None:
        return INCOMPLETE_ARGUMENTS
    if finish_reason in ("unstated", "bare") and isinstance(arguments, str) and not is_json_object(arguments):
        # A raw line break or a Python literal does not indicate truncation if the object is closed.
        return None if is_json_object(to_strict_json(arguments)) else INCOMPLETE_ARGUMENTS
    return None


def get_refusal_for_reason(reason: object, arguments: Any) -> str | None:
    """Return `get_refusal` for a finish `reason` from an agent framework. An unknown reason counts as normal."""
    if not isinstance(reason, str):
        return None
    # A stop sequence may have matched inside the arguments.
    finish_reason: FinishReason = "cut_off" if reason == "stop_sequence" else FINISH_REASONS.get(reason.lower(), "done")
    return get_refusal(finish_reason, arguments, detects_truncation=True)


def get_choice_finish_reason(choice: dict[str, Any]) -> str:
    """Return the finish reason of a Chat Completions `choice`, preferring OpenRouter's native one if it is abnormal."""
    reason = choice.get("finish_reason")
    if "native_finish_reason" in choice:
        native_reason = choice["native_finish_reason"]
        if isinstance(native_reason, str) and is_abnormal(FINISH_REASONS.get(native_reason.lower(), "done")):
            return native_reason
    return reason if isinstance(reason, str) else ""
