"""Ranks sentences by how close their meaning is to a query, with MiniLM.

    python examples/similarity.py [QUERY [SENTENCE ...]]

The model (90 MB) is downloaded from Hugging Face on first use.
"""

import argparse
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import onnx_light

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUERY = "How do I get my money back?"
SENTENCES = [
    "The night train to Vienna leaves at ten.",
    "Refunds are paid to your card within five days.",
    "Knead the dough until it stops sticking.",
    "You can return any item for a month after you buy it.",
    "Saturn's rings are mostly ice.",
]


def embed(session: onnx_light.InferenceSession, tokenizer: Tokenizer, texts: list[str]) -> onnx_light.Array:
    """One unit vector for each text: the mean of its tokens' vectors."""
    rows = tokenizer.encode_batch(texts)  # this tokenizer cuts or pads every text to 128 tokens
    ids = np.array([row.ids for row in rows], np.int64)
    mask = np.array([row.attention_mask for row in rows], np.int64)
    longest = mask.sum(axis=1).max()
    ids, mask = ids[:, :longest], mask[:, :longest]
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    (tokens,) = session.run(None, feeds)
    vectors = (tokens * mask[..., None]).sum(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences by similarity to a query.")
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    session = onnx_light.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))

    start = time.perf_counter()
    vectors = embed(session, tokenizer, [arguments.query, *arguments.sentences])
    elapsed = time.perf_counter() - start

    print(arguments.query)
    for score, sentence in sorted(
        zip(vectors[1:] @ vectors[0], arguments.sentences, strict=True), reverse=True
    ):
        print(f"  {score:5.2f}  {sentence}")
    libraries = sorted({step.library for step in session.explain()})
    print(f"{elapsed * 1e3:.0f} ms, on kernels from {' and '.join(libraries)}")


if __name__ == "__main__":
    main()
