"""Histories of Gemini's generateContent and Interactions APIs."""

from typing import Any

from toolwire.media import PDF, File
from toolwire.providers.gemini.generate_content import (
    CALL_KEYS,
    PRE_GEMINI_3_PREFIXES,
    RESULT_KEYS,
    get_field,
    is_empty_part,
)
from toolwire.providers.gemini.interactions import INPUT_STEPS, is_empty_output
from toolwire.providers.history.base import EMPTY_RESULT, HistoryFormat
from toolwire.providers.history.blocks import REMOVED, list_items, with_items, with_value
from toolwire.providers.history.neutral import (
    PLACEHOLDER_SIGNATURE,
    Content,
    HistoryBlock,
    Link,
    Role,
    format_json,
    format_loaded_tools,
    parse_file,
    parse_url,
)
from toolwire.providers.payload import Fields, as_string, get_type, view, views

_MEDIA_TYPES = ("image", "audio", "video", "document")


def requires_signatures(model: str) -> bool:
    return bool(model) and not model.rpartition("/")[2].startswith(PRE_GEMINI_3_PREFIXES)


def _get_link_media_type(link: Link) -> str:
    media_type = File(b"", name=link.url.partition("?")[0]).media_type
    if media_type != "application/octet-stream":
        return media_type
    return "image/jpeg" if link.is_image else PDF


class GeminiHistory(HistoryFormat):
    blocks_key = "parts"
    content_key = "parts"
    accepts_string_content = False
    message_separator = ""  # The SDK's chats store each stream chunk as a message.

    def describe_block(self, block: Fields) -> HistoryBlock | None:
        for key in (*CALL_KEYS, *RESULT_KEYS):
            if view(block.get(key)) and "role" not in block:
                if key in CALL_KEYS:
                    return HistoryBlock("call", (key, "id"), (key, "name"), (key, "args"))
                return HistoryBlock("result", (key, "id"), (key, "name"))
        return None

    def is_turn_continuation(self, first_call: Fields, message: Fields) -> bool:
        """The SDK's chats store each stream chunk as a message. Only the first call of a turn has a signature."""
        calls = [part for part in views(message.get("parts")) if self.provider.is_call(part)]
        is_first_signed = bool(get_field(first_call, "thoughtSignature"))
        return len(calls) > 0 and is_first_signed and not get_field(calls[0], "thoughtSignature")

    def parse_part(self, part: Fields) -> Content | None:
        if part.get("thought"):
            return None
        if blob := view(get_field(part, "inlineData")):
            return parse_file(part, blob.get("data"), get_field(blob, "mimeType"), get_field(blob, "displayName"))
        if link := view(get_field(part, "fileData")):
            is_image = as_string(get_field(link, "mimeType")).startswith("image/")
            if is_image or get_field(link, "mimeType") == PDF:
                return parse_url(part, get_field(link, "fileUri"), is_image=is_image)
        return as_string(part.get("text"))

    def parse_result(self, block: Fields) -> tuple[list[Content], bool]:
        body = view(get_field(block, "functionResponse"))
        response = body.get("response")
        keys = list(view(response))
        value = view(response)[keys[0]] if keys in (["output"], ["error"]) else response
        is_error = "output" not in keys and view(response).get("error") is not None
        return [format_json(value), *self.parse_content(body.get("parts"))], is_error

    def write_link(self, link: Link) -> Any:
        return {"fileData": {"mimeType": _get_link_media_type(link), "fileUri": link.url}}

    def requires_preceding_user_message(self, message: Fields) -> bool:
        return any(self.provider.is_call(part) for part in views(message.get("parts")))

    def clean_message(self, message: Any) -> Any:
        if view(message).get("role") and "content" not in view(message) and not view(message).get("parts"):
            return REMOVED
        return super().clean_message(message)

    def clean_block(self, block: Any) -> Any:
        fields = view(block)
        for key in RESULT_KEYS:
            response = view(fields.get(key)).get("response")
            # Gemini resolves a "$ref" key as a reference to a media part.
            has_dangling_reference = '"$ref":' in format_json(response) and not list_items(fields.get(key), "parts")
            if response is not None and (has_dangling_reference or not isinstance(response, dict)):
                output = format_json(response) if has_dangling_reference else response
                return with_value(block, (key, "response"), {"output": output})
        return REMOVED if not isinstance(block, str) and is_empty_part(fields) else block

    def sign_call(self, block: Any) -> Any:
        if get_field(view(block), "thoughtSignature") or not requires_signatures(self.model):
            return block
        is_snake_case = "function_call" in view(block)
        return with_value(block, ("thought_signature" if is_snake_case else "thoughtSignature",), PLACEHOLDER_SIGNATURE)


class InteractionsHistory(HistoryFormat):
    accepts_string_content = False
    id_patterns = frozendict({"": r".+"})

    def describe_block(self, block: Fields) -> HistoryBlock | None:
        if self.provider.is_call(block):
            return HistoryBlock("call", ("id",), ("name",), ("arguments",))
        return HistoryBlock("result", ("call_id",), ("name",)) if get_type(block) == "function_result" else None

    def is_turn_continuation(self, first_call: Fields, message: Fields) -> bool:
        return get_type(message) not in INPUT_STEPS

    def get_role(self, message: Any) -> Role:
        step_type = get_type(view(message))
        if step_type in ("", "text", *_MEDIA_TYPES, "user_input"):
            return super().get_role(message)
        return "system" if step_type == "system_input" else "assistant"

    def parse_part(self, part: Fields) -> Content | None:
        part_type = get_type(part)
        if part_type in _MEDIA_TYPES and part.get("data"):
            return parse_file(part, part["data"], part.get("mime_type"))
        if part_type in ("image", "document"):
            return parse_url(part, part.get("uri"), is_image=part_type == "image")
        return as_string(part.get("text")) if part_type == "text" else None

    def parse_result(self, block: Fields) -> tuple[list[Content], bool]:
        result = block.get("result")
        part_types = {get_type(part) for part in views(result)}
        if part_types == {"function"}:
            return [format_loaded_tools(list_items(block, "result"))], False
        is_content = part_types and "" not in part_types
        return self.parse_content(result if is_content else format_json(result)), bool(block.get("is_error"))

    def write_link(self, link: Link) -> Any:
        part_type = "image" if link.is_image else "document"
        return {"type": part_type, "mime_type": _get_link_media_type(link), "uri": link.url}

    def write_user_message(self, parts: list[Any]) -> Any:
        return {"type": "user_input", "content": super().write_user_message(parts)["content"]}

    def clean_message(self, message: Any) -> Any:
        if is_empty_output(view(message)):
            return REMOVED
        parts = [part for part in list_items(message, "result") if not self.is_removed_definition(part)]
        cleaned = with_items(message, "result", parts)
        return with_value(message, ("result",), EMPTY_RESULT) if cleaned is REMOVED else cleaned

    def apply_model_rules(self, history: list[Any]) -> list[Any]:
        """Sign the first call of each turn that has no signature, on a call or on an earlier thought."""
        steps = []
        is_signed = False
        for step in history:
            fields = view(step)
            is_signed = get_type(fields) not in INPUT_STEPS and (is_signed or bool(fields.get("signature")))
            if self.provider.is_call(fields) and not is_signed and requires_signatures(self.model):
                step = with_value(step, ("signature",), PLACEHOLDER_SIGNATURE)
                is_signed = True
            steps.append(step)
        return steps
