"""Chats with SmolLM2, and prints each answer as it is made.

    python examples/chat.py path/to/model.onnx ["a question" ...]

Without questions it reads them from standard input. It needs huggingface_hub and tokenizers.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import onnx_light

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
START, END = "<|im_start|>", "<|im_end|>"


def load_tokenizer(model: Path) -> Any:
    path = model.with_name("tokenizer.json")
    return Tokenizer.from_file(str(path) if path.exists() else hf_hub_download(REPO, path.name))


class Chat:
    def __init__(self, model: Path, most_tokens: int) -> None:
        self.state = onnx_light.InferenceSession(model).state(last_logits=True)
        self.tokenizer = load_tokenizer(model)
        self.tokenizer.encode_special_tokens = True  # so that no question can spell out a turn's end
        self.start, self.end = map(self.tokenizer.token_to_id, (START, END))
        self.most_tokens = most_tokens
        self.unread = self.turn("system\nYou are a helpful assistant.")

    def turn(self, text: str) -> list[int]:
        return [self.start, *self.tokenizer.encode(text).ids, self.end, *self.tokenizer.encode("\n").ids]

    def answer(self, question: str) -> Iterator[str]:
        """The state remembers the earlier turns, so only the new tokens are fed."""
        tokens = [*self.unread, *self.turn(f"user\n{question}"), self.start]
        tokens += self.tokenizer.encode("assistant\n").ids
        unprinted: list[int] = []
        for _ in range(self.most_tokens):
            (logits,) = self.state.run({"input_ids": [tokens]})
            token = int(logits[0, -1].argmax())
            tokens = [] if token == self.end else [token]
            if not tokens:
                break
            unprinted.append(token)
            text = self.tokenizer.decode(unprinted)
            if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # a character may take several tokens
                yield text
                unprinted = []
        self.unread = [*tokens, self.end, *self.tokenizer.encode("\n").ids]


def main() -> None:
    parser = argparse.ArgumentParser(description="Chats with an ONNX export of SmolLM2-135M-Instruct.")
    parser.add_argument("model", type=Path)
    parser.add_argument("questions", nargs="*", help="by default, the lines of standard input")
    parser.add_argument("--max-tokens", type=int, default=256, help="of one answer")
    arguments = parser.parse_args()
    if arguments.max_tokens < 1:
        parser.error("--max-tokens must be at least 1")
    try:
        chat = Chat(arguments.model, arguments.max_tokens)
        if not arguments.questions and sys.stdin.isatty():
            print("Ask a question; end with Ctrl-D.")
        for question in arguments.questions or sys.stdin:
            for text in chat.answer(question.strip()):
                print(text, end="", flush=True)
            print()
    except onnx_light.OnnxLightError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
