"""Files are sent to each provider only in the formats and within the limits that it accepts."""

import io
import json
import mimetypes

import PIL.Image
import pytest

from tests.results.helpers import dispatch_value, dispatch_values
from toolwire import Answer, File, Image, ToolRegistry, testing

MODEL_APIS = ["openai", "openai-responses", "anthropic", "gemini", "gemini-interactions", "bedrock", "ollama"]


def make_image_data(width=2, height=2, image_format="PNG", **options):
    data = io.BytesIO()
    PIL.Image.new("L", (width, height)).save(data, image_format, **options)
    return data.getvalue()


def make_padded_image(size, fill=b"\0"):
    return Image(make_image_data().ljust(size, fill))


def format_result_messages(*values, provider):
    """Return the result messages for `values` as one string."""
    return str(dispatch_values(*values, provider=provider).result_messages)


def list_part_types(block):
    return [next(iter(part)) for part in block["toolResult"]["content"]]


@pytest.mark.parametrize("provider", MODEL_APIS)
def test_media_type_detected_in_data_overrides_declared_type(provider):
    mislabeled = format_result_messages(Image(make_image_data(), "image/jpeg"), provider=provider)
    assert mislabeled == format_result_messages(Image(make_image_data(), "image/png"), provider=provider)
    assert "left out" not in mislabeled


@pytest.mark.parametrize("provider", MODEL_APIS)
@pytest.mark.parametrize(
    ("data", "reason"), [(b"<html>Not found", "the data is not image/png"), (b"", "there is no data in it")]
)
def test_image_with_invalid_data_is_omitted(provider, data, reason):
    assert f"chart.png was left out: {reason}" in format_result_messages(
        Image(data, name="chart.png"), provider=provider
    )


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
@pytest.mark.parametrize(
    "options",
    [
        {"image_format": "PNG"},
        {"image_format": "GIF"},
        {"image_format": "JPEG"},
        {"image_format": "JPEG", "progressive": True, "comment": b"\xff\xc0" * 99},
        {"image_format": "WEBP"},
        {"image_format": "WEBP", "lossless": True},
        {"image_format": "WEBP", "xmp": b"<x/>"},
    ],
    ids=str,
)
def test_image_over_8000_pixels_is_omitted(provider, options):
    assert "left out" not in format_result_messages(Image(make_image_data(8000, 2, **options)), provider=provider)
    for size in [(8001, 2), (2, 8001)]:
        assert "up to 8000 pixels" in format_result_messages(
            Image(make_image_data(*size, **options)), provider=provider
        )


@pytest.mark.parametrize(
    ("provider", "max_size"),
    [("anthropic", 7_864_320), ("bedrock", 3_750_000), ("openai", 15_728_540), ("openai-responses", 15_728_540)],
)
def test_image_over_size_limit_is_omitted_and_other_content_is_sent(provider, max_size):
    assert "left out" not in format_result_messages(make_padded_image(max_size), provider=provider)
    text = format_result_messages(
        {"title": "Home", "shots": [make_padded_image(max_size + 1), Image(make_image_data())]}, provider=provider
    )
    assert "image 1 was left out: this API takes image files of up to" in text
    assert "Home" in text
    assert len(text) < 2000


def test_image_size_limit_is_lower_for_claude_on_bedrock():
    tools = ToolRegistry()
    tools.register(lambda: make_padded_image(5_000_000), name="get")
    response = testing.response("anthropic", ("get", {}, "toolu_01"), ("get", {}, "toolu_bdrk_01"))
    direct, on_bedrock = tools.dispatch_all("anthropic", response).result_messages[0]["content"]
    assert direct["content"][1]["type"] == "image"
    assert "left out" in on_bedrock["content"]


def test_media_count_limit_spans_all_results_of_message():
    reports = [File(b"%PDF-1.7", name=f"{n}.pdf") for n in range(7)]
    turn = dispatch_values(reports[:3], reports[3:], File(b"a,b", name="sales.csv"), provider="bedrock")
    first, second, third = turn.result_messages[0]["content"]
    assert (list_part_types(first).count("document"), list_part_types(second).count("document")) == (3, 2)
    assert "5.pdf, 6.pdf were left out: this API takes up to 5 document files" in str(second)
    assert third["toolResult"]["content"] == [{"text": "[file 1: sales.csv]\n\n[sales.csv]\na,b"}]
    assert turn.results[1].media == tuple(reports[3:])


def test_media_total_size_limit_spans_all_results_of_message():
    turn = dispatch_values(*(make_padded_image(7_000_000, bytes([n])) for n in range(4)), provider="anthropic")
    *included, last = turn.result_messages[0]["content"]
    assert [block["content"][1]["type"] for block in included] == ["image"] * 3
    assert "of files in one message" in last["content"]


def test_anthropic_accepts_many_images_only_if_all_are_small():
    small = [Image(make_image_data(width)) for width in range(1, 22)]
    assert "left out" not in format_result_messages(small, provider="anthropic")
    assert "image 21, image 22 were left out" in format_result_messages(
        [Image(make_image_data(2001)), *small], provider="anthropic"
    )


def test_programmatic_call_receives_only_text_after_settle():
    tools = ToolRegistry()
    files = [Image(make_image_data()), File(b"a,b", name="sales.csv")]
    tools.tool.client(name="get", input_schema={"type": "object"}, format_result=lambda answer: files)
    response = testing.response("anthropic", ("get", {}))
    response["content"][0]["caller"] = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
    turn = tools.dispatch_all("anthropic", response)
    tools.settle(turn.pending[0].id, Answer({}))
    content = tools.turn(turn.id).results[0].block["content"]
    assert "image 1 was left out: a call made from code can only return text" in content
    assert content.endswith("[sales.csv]\na,b")


@pytest.mark.parametrize(
    ("provider", "name", "expected"),
    [
        ("openai", "a.wav", "does not take audio/wav"),
        ("gemini", "a.m4a", "'mimeType': 'audio/m4a'"),
        ("openai-responses", "a.flac", "does not take audio/flac"),
        ("bedrock", "a.mkv", "'format': 'mkv'"),
        ("gemini", "a.mov", "'mimeType': 'video/mov'"),
        ("gemini", "a.mkv", "does not take video/x-matroska"),
        ("gemini-interactions", "a.docx", "'type': 'document'"),
        ("anthropic", "main.go", "'type': 'document'"),
        ("anthropic", "a.csv.gz", "does not take application/octet-stream"),
    ],
)
def test_media_type_is_inferred_from_file_name(provider, name, expected):
    assert expected in format_result_messages(File(b"data", name=name), provider=provider)


def test_media_type_inference_ignores_system_table(monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".wav", "audio/other")
    assert mimetypes.guess_file_type("a.wav")[0] == "audio/other"
    assert File(b"data", name="a.wav").media_type == "audio/wav"


def test_inlined_text_files_stay_near_max_result_size():
    files = [File(b"x" * 300, name=f"{n}.txt") for n in range(200)]
    content = dispatch_value(files, max_size=6000).block["content"]
    assert 6000 <= len(content) < 6200
    assert content.endswith("more were left out: the result is too long.]")


def test_mcp_result_includes_every_file():
    block = dispatch_value([make_padded_image(12_000_000), File(b"\0", name="a.bin")], provider="mcp").block
    assert [part["type"] for part in block["content"]] == ["text", "image", "resource"]


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_pillow_image_is_attached_as_png(mode):
    result = dispatch_value({"chart": PIL.Image.new(mode, (3, 2))})
    assert json.loads(result.text) == {"chart": "[image 1]"}
    assert PIL.Image.open(io.BytesIO(result.media[0].data), formats=["PNG"]).size == (3, 2)


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "gemini-interactions", "openai"])
def test_text_file_attachments_are_truncated_to_max_result_size(provider):
    files = [File(letter.encode() * 600, name=f"{letter}.csv") for letter in "wxz"]
    [message, *_] = dispatch_values(files, provider=provider, max_size=1000).result_messages
    assert "truncated: the full file is 600 characters long" in str(message)
    assert "z.csv was left out: the result is too long" in str(message)
