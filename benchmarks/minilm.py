"""all-MiniLM-L6-v2 as an `embed=` function.

onnxruntime has no build for Python 3.15 and PyTorch takes gigabytes, so this runs the published weights in numpy.
"""

from functools import cache

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS = 6
HEADS = 12


@cache
def load_model():
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    return tokenizer.compile(), load_file(hf_hub_download(MODEL, "model.safetensors"))


def embed(texts):
    return [embed_text(text) for text in texts]


@cache
def embed_text(text):
    tokenizer, weights = load_model()

    def apply_dense(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def apply_layer_norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    def compute_heads(x, name):
        return apply_dense(x, name).reshape(len(x), HEADS, -1).swapaxes(0, 1)

    ids = list(tokenizer.encode(text).ids)
    x = weights["embeddings.word_embeddings.weight"][ids]
    x = x + weights["embeddings.position_embeddings.weight"][: len(ids)]
    x = apply_layer_norm(x + weights["embeddings.token_type_embeddings.weight"][0], "embeddings")
    for layer_index in range(LAYERS):
        layer = f"encoder.layer.{layer_index}"
        query, key, value = (compute_heads(x, f"{layer}.attention.self.{part}") for part in ("query", "key", "value"))
        attention = apply_softmax(query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5)
        mixed = (attention @ value).swapaxes(0, 1).reshape(x.shape)
        x = apply_layer_norm(x + apply_dense(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        hidden = apply_gelu(apply_dense(x, f"{layer}.intermediate.dense"))
        x = apply_layer_norm(x + apply_dense(hidden, f"{layer}.output.dense"), f"{layer}.output")
    return x.mean(0)


def apply_softmax(x):
    x = np.exp(x - x.max(-1, keepdims=True))
    return x / x.sum(-1, keepdims=True)


def apply_gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))
