"""Semantic similarity from a model2vec model, in which a text's vector is the mean of its tokens' vectors."""

from collections.abc import Iterable, Mapping
from functools import cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any

lazy import numpy as np
lazy from huggingface_hub import hf_hub_download
lazy from safetensors.numpy import load_file
lazy from tokenizers import Tokenizer

from toolwire._utils.text import replace_surrogates
from toolwire.errors import DefinitionError
from toolwire.schema.keywords import list_all_nodes
from toolwire.search.embeddings import MAX_TEXT_LENGTH, Scorer, Wait, format_tool
from toolwire.search.tokenizer import split_words
from toolwire.tools.tool import Tool

# The weight of a tool's parameters, relative to its name and description.
_PARAMETER_WEIGHT = 0.4


class StaticModel:
    """An `Embedder` for `model`, which is a directory or the name of a repository on the Hugging Face Hub."""

    def __init__(self, model: str | PathLike[str]) -> None:
        try:
            self._tokenizer, self._token_vectors, self._unknown_id = _load_model(fspath(model))
        except ImportError as error:
            raise DefinitionError("embed= with a model needs the embed extra: pip install 'toolwire[embed]'") from error
        except Exception as error:  # The three libraries have no common base class.
            raise DefinitionError(f"embed: cannot load {fspath(model)!r} as a model2vec model ({error})") from error

    def embed_tools(self, tools: Iterable[Tool], wait: Wait) -> Iterable[tuple[Tool, Any]]:
        for tool in tools:
            parameters = [
                f"{' '.join(split_words(' '.join(node.get('properties', ()))))} {node.get('description', '')}"
                for node in list_all_nodes(tool.input.schema.json)
            ]
            vector = self._embed_text(format_tool(tool)) + _PARAMETER_WEIGHT * self._embed_text(" ".join(parameters))
            yield tool, _normalize_vector(vector)

    def create_scorer(self, vectors: Mapping[Tool, Any]) -> Scorer:
        tools = list(vectors)
        indexes = {tool: index for index, tool in enumerate(tools)}
        matrix = np.array(list(vectors.values()))

        def compute_similarities(query: str, required_tools: Iterable[Tool], count: int, _: Wait) -> dict[Tool, float]:
            vector = self._embed_text(query)
            cosines = np.vecdot(matrix, vector)  # Unlike `@`, this does not wake the threads of BLAS.
            nearest = [tools[index] for index in np.argsort(-cosines)[:count].tolist()]
            candidates = [*nearest, *required_tools]
            return dict(zip(candidates, cosines[[indexes[tool] for tool in candidates]].tolist(), strict=True))

        return compute_similarities

    def _embed_text(self, text: str) -> Any:
        encoding = self._tokenizer.encode(replace_surrogates(text[:MAX_TEXT_LENGTH]), add_special_tokens=False)
        ids = [token_id for token_id in encoding.ids if token_id != self._unknown_id]
        return _normalize_vector(self._token_vectors[ids].sum(axis=0))


@cache
def _load_model(model: str) -> tuple[Any, Any, int | None]:
    """Return the tokenizer, the vector of each token id, and the id of the unknown token."""
    tokenizer_path, tensors_path = (
        str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)
        for name in ("tokenizer.json", "model.safetensors")
    )
    tensors = load_file(tensors_path)
    if "embeddings" not in tensors:
        raise ValueError("model.safetensors has no tensor named 'embeddings'; for other models, pass a function")
    vectors = tensors["embeddings"].astype(np.float32, copy=False)
    if "mapping" in tensors:  # A model with a quantized vocabulary shares vectors between tokens.
        vectors = vectors[tensors["mapping"]]
    if "weights" in tensors:
        vectors = vectors * tensors["weights"].astype(np.float32)[:, None]
    definition = Tokenizer.from_file(tokenizer_path)
    definition.padding = definition.truncation = None
    tokenizer = definition.compile()
    return tokenizer, vectors, tokenizer.token_to_id("[UNK]")


def _normalize_vector(vector: Any) -> Any:
    return vector / (np.linalg.norm(vector) or 1)
