"""`embed=` and `--embed` with a model2vec model."""

import asyncio
import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests import corpus
from tests.search.shop import create_shop_registry, dispatch_call
from toolwire import DefinitionError, Tool, ToolRegistry
from toolwire.cli import main

HUB_MODEL = "minishlab/potion-base-8M"
AXIS_BY_WORD = {"[UNK]": 0, "weather": 0, "umbrella": 0, "money": 1, "reimburse": 1, "town": 2, "city": 2}


def write_model(directory, tensors):
    vocabulary = {word: index for index, word in enumerate(AXIS_BY_WORD)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
    save_file(tensors, directory / "model.safetensors")
    return directory


@pytest.fixture(params=["plain", "quantized"])
def model_directory(request, tmp_path):
    mapping = np.array(list(AXIS_BY_WORD.values()))
    if request.param == "plain":
        return write_model(tmp_path, {"embeddings": np.eye(3, dtype=np.float32)[mapping]})
    weights = np.full(len(mapping), 0.5)
    return write_model(tmp_path, {"embeddings": np.eye(3, dtype=np.int8), "mapping": mapping, "weights": weights})


def test_search_with_model_directory_matches_synonyms(model_directory):
    tools = create_shop_registry(embed=model_directory)
    assert tools.search("umbrella") == asyncio.run(tools.asearch("umbrella")) == [tools["get_forecast"]]
    assert dispatch_call(tools, "search_tools", {"query": "reimburse"}).data["tools"][0]["name"] == "billing/refund"
    assert tools.subset(["clock", "billing/refund"]).search("umbrella") == []
    for query in ("quasar", "", "\ud800", "\0"):
        assert tools.search(query) == []


def test_cli_embed_option_enables_semantic_search(model_directory, tmp_path, capsys):
    path = tmp_path / "tools.json"
    path.write_text(
        json.dumps([{"name": "forecast", "description": "The weather.", "input_schema": {"type": "object"}}])
    )
    assert main(["search", str(path), "umbrella"]) == 1
    assert main(["search", str(path), "umbrella", "--embed", str(model_directory)]) == 0
    assert "forecast" in capsys.readouterr().out
    assert main(["search", str(path), "umbrella", "--embed", str(tmp_path / "missing")]) != 0
    assert "cannot load" in capsys.readouterr().err


def test_registry_invalid_model_raises_definition_error(tmp_path):
    with pytest.raises(DefinitionError, match=r"model\.safetensors"):
        ToolRegistry(embed=tmp_path)
    with pytest.raises(DefinitionError, match="no tensor named 'embeddings'"):
        ToolRegistry(embed=write_model(tmp_path, {"encoder.weight": np.eye(2)}))
    with pytest.raises(DefinitionError, match="embed must be"):
        ToolRegistry(embed=3)


def test_registry_model_without_extra_names_the_extra(tmp_path):
    program = f"import sys, toolwire; sys.modules['safetensors'] = None; toolwire.ToolRegistry(embed={str(tmp_path)!r})"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "toolwire[embed]" in process.stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def hub_model():
    try:
        ToolRegistry(embed=HUB_MODEL)
    except DefinitionError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    return HUB_MODEL


def test_search_with_hub_model_matches_meaning_and_rejects_unrelated_query(hub_model):
    tools = create_shop_registry(embed=hub_model)
    assert tools.search("will it rain or snow tomorrow")[0].name == "get_forecast"
    assert tools.search("photosynthesis in algae") == []


@pytest.mark.parametrize(("name", "best_peer_miss_rate"), [("bfcl", 0.155), ("toole", 0.517)])
def test_search_with_hub_model_misses_half_as_often_as_best_peer(hub_model, name, best_peer_miss_rate):
    path = corpus.CORPUS_DIRECTORY.parent / "search" / f"{name}.json"
    if not path.exists():
        pytest.skip("no labelled search sets beside the corpus")
    data = json.loads(path.read_text(encoding="utf-8"))
    tools = ToolRegistry(embed=hub_model)
    for spec in data["tools"]:
        tools.register(Tool(**spec))
    missed = [
        set(query["answers"]).isdisjoint(tool.name for tool in tools.search(query["query"]))
        for query in data["queries"]
    ]
    assert sum(missed) / len(missed) < best_peer_miss_rate / 2
