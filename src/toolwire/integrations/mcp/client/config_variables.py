"""Expand the variables that VS Code, Cursor, Claude and Gemini CLI allow in a server's entry."""

import os
import re
from collections.abc import Container, Mapping
from pathlib import Path

from toolwire.errors import DefinitionError
from toolwire.integrations.redaction import ConfigValue, reveal_secret

_VARIABLE_PATTERN = re.compile(
    r"\$\{(?:(?P<scope>\w+):(?!-))?(?P<name>[^{}]+?)(?::-(?P<default>(?:[^{}]|\{[^{}]*\})*))?\}"
    r"|(?<![A-Za-z0-9$])\$(?P<unbraced_name>[A-Za-z_]\w*)"
)


class VariableExpander:
    """Expand the variables of one entry. `used_inputs` collects the `inputs` that it refers to, for redaction."""

    def __init__(self, workspace: Path, inputs: Mapping[str, ConfigValue]) -> None:
        self.used_inputs: list[ConfigValue] = []
        self._inputs = inputs
        self._predefined = {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "workspacePath", "cwd"), str(workspace)),
            **dict.fromkeys(("CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT", "extensionPath"), str(workspace)),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": workspace.name,
            "userHome": os.path.expanduser("~"),
        }

    def expand(self, text: str, preserved_names: Container[str] = ()) -> str:
        """Substitute the variables in `text`, or raise `DefinitionError` for one that has no value.

        `preserved_names` are left for the command, such as mcp-remote, which keeps secrets out of the process list.
        """

        def resolve_variable(match: re.Match[str]) -> str:
            name = match["name"] or match["unbraced_name"]
            if match["scope"] == "input":
                if name not in self._inputs:
                    raise DefinitionError(f"{match[0]} has no value; pass inputs={{{name!r}: ...}} or --input")
                self.used_inputs.append(self._inputs[name])
                return reveal_secret(self._inputs[name])
            if match["scope"] not in (None, "env"):
                raise DefinitionError(f"{match[0]} is not supported, because only the editor can resolve it")
            if name in preserved_names and not match["scope"]:
                return match[0]
            if match["unbraced_name"]:  # Without such a variable, the dollar sign is part of a password or a script.
                return os.environ.get(name, match[0])
            value = os.environ.get(name, self._predefined.get(name))
            if match["default"] is not None:
                return value or self.expand(match["default"], preserved_names)
            if value is None:
                raise DefinitionError(f"the environment variable in {match[0]} is not set")
            return value

        return _VARIABLE_PATTERN.sub(resolve_variable, text)

    def expand_value(self, text: str) -> str:
        """Expand the value of a header or an environment variable. As a whole value, `$NAME` must be set."""
        return self.expand(re.sub(r"\A\$([A-Z_][A-Z0-9_]*)\Z", r"${\1}", text))

    def expand_path(self, text: str, preserved_names: Container[str] = ()) -> str:
        """Also expand a leading `~/`."""
        path = self.expand(text, preserved_names)
        return os.path.expanduser(path) if re.match(r"~([/\\]|\Z)", text) else path
