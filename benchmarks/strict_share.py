"""The share of real tools that are exported in strict mode, one at a time, and why the others are not.

Run from the repository's root: python -m benchmarks.strict_share [FILE ...]
Each file holds an MCP server's `tools/list` result. With no files, the tools come from TOOLWIRE_CORPUS.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path

from tests.schema.corpus_tools import load_well_formed_tools
from tests.schema.helpers import create_echo_registry


def main():
    listed = [tool["inputSchema"] for path in sys.argv[1:] for tool in json.loads(Path(path).read_bytes())["tools"]]
    registries = [
        create_echo_registry(schema) for schema in listed or [line["input_schema"] for line in load_well_formed_tools()]
    ]
    if not registries:
        raise SystemExit("No tools: name some files, or set TOOLWIRE_CORPUS to the directory of tools.jsonl.")
    for provider in ("openai", "anthropic"):
        findings = [finding for tools in registries for finding in tools.check(provider, strict=True)]
        reasons = Counter(
            re.sub(r"(?:(?<=have )|(?<=has ))\d+|\S+(?= is recursive)", "N", finding.message.partition(": ")[2])
            for finding in findings
            if finding.kind == "not_strict"
        )
        strict = len(registries) - reasons.total()
        print(f"{provider}: {strict} of {len(registries)} strict ({strict / len(registries):.1%})")
        for reason, count in reasons.most_common():
            print(f"{count:6} {reason}")


if __name__ == "__main__":
    main()
