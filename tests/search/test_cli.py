"""`toolwire search`, `--defer`, and the lint output of `toolwire check`."""

import json

import pytest

from toolwire.cli import main

TOOLS = {
    "get_user": "Get a user by id.",
    "fetch_customer": "Fetches a user by id.",
    "open_issue": "Open an issue in a repository of the signed-in organisation, with labels and a milestone.",
    "close_issue": "Close an issue in a repository of the signed-in organisation, with labels and a milestone.",
    "closeIssue": "Mark as done.\x1b[2J",
    "ping": "",
}


@pytest.fixture
def run_cli(tmp_path, capsys):
    path = tmp_path / "tools.json"
    definitions = [
        {"name": name, "description": text, "inputSchema": {"type": "object"}} for name, text in TOOLS.items()
    ]
    path.write_text(json.dumps({"tools": definitions}))

    def run_command(command, *arguments):
        status = main([command, str(path), *arguments])
        return status, *capsys.readouterr()

    return run_command


def test_cli_search_lists_best_match_first(run_cli):
    status, stdout, _ = run_cli("search", "closeIssue")
    assert status == 0
    assert [line.split()[0] for line in stdout.splitlines()] == ["Tool", "closeIssue", "close_issue", "open_issue"]
    assert "\x1b" not in stdout
    _, stdout, _ = run_cli("search", "open", "an", "issue", "--limit", "1", "--json")
    assert [tool["name"] for tool in json.loads(stdout)] == ["open_issue"]


def test_cli_search_without_matches_exits_with_error(run_cli):
    status, stdout, stderr = run_cli("search", "quantum")
    assert (status, stdout) == (1, "")
    assert "No tool fits" in stderr


def test_cli_defer_flag_exports_only_search_tools(run_cli):
    _, stdout, _ = run_cli("export", "--to", "openai", "--defer")
    assert [tool["function"]["name"] for tool in json.loads(stdout)] == ["search_tools", "call_tool"]
    limit = ["--to", "openai", "--dialect", '{"max_tools": 3}']
    assert run_cli("check", *limit)[0] == 1
    assert run_cli("check", *limit, "--defer")[0] == 0
    assert run_cli("check", "--strict", "--defer")[0] == 0


def test_cli_check_reports_undescribed_duplicate_and_largest_tools(run_cli):
    status, stdout, _ = run_cli("check", "--json")
    report = json.loads(stdout)
    assert (status, report["undescribed"]) == (0, ["ping"])
    pairs = [(pair["first"], pair["second"]) for pair in report["confusable"]]
    assert pairs == [("get_user", "fetch_customer"), ("close_issue", "closeIssue")]
    assert list(report["largest"])[:2] == ["close_issue", "open_issue"]

    _, stdout, _ = run_cli("check")
    assert "No description\n  ping\n" in stdout
    assert "get_user and fetch_customer" in stdout
    assert "Largest definitions" in stdout
