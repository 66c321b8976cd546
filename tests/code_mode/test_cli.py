import json

from toolwire.cli import main


def export_tools(tmp_path, name):
    path = tmp_path / "tools.json"
    path.write_text(json.dumps([{"name": name, "input_schema": {"type": "object"}}]))
    return main(["export", str(path), "--to", "openai", "--defer", "--code"])


def test_code_option_adds_run_code(tmp_path, capsys):
    assert export_tools(tmp_path, "send") == 0
    names = [tool["function"]["name"] for tool in json.loads(capsys.readouterr().out)]
    assert names == ["search_tools", "call_tool", "run_code"]


def test_code_option_rejects_target_that_has_run_code(tmp_path, capsys):
    assert export_tools(tmp_path, "run_code") != 0
    assert "--code adds the tool run_code" in capsys.readouterr().err
