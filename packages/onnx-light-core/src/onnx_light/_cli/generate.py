"""onnx-light generate."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._base.errors import InputError
from . import display, options

if TYPE_CHECKING:
    from ..text import Generator

_SETTINGS = ("max_new_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "seed")
_ENDINGS: dict[str | None, str] = {
    "max_new_tokens": "; cut off by --max-new-tokens",
    "context": "; the context is full",
}


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_session_arguments(parser)
    parser.add_argument(
        "prompt", nargs="?", metavar="PROMPT", help="without it, each line of input is a turn of a chat"
    )
    parser.add_argument("--tokenizer", metavar="PATH", help="a tokenizer.json, a folder or hf://OWNER/REPO")
    parser.add_argument("--system", metavar="TEXT", help="the chat's system message")
    parser.add_argument("--raw", action="store_true", help="continue the prompt, without the chat template")
    parser.add_argument(
        "--max-new-tokens", type=options.positive, metavar="N", help="of one answer; default 512"
    )
    parser.add_argument("--no-guess", action="store_true", help="run the model once for every token")
    parser.add_argument("--cache-dtype", choices=["float16"], help="halve a float32 model's cache")
    group = parser.add_argument_group("sampling", "The defaults are the model's own.")
    group.add_argument(
        "--temperature", type=options.non_negative, metavar="X", help="0 takes the likeliest token"
    )
    group.add_argument("--top-k", type=int, metavar="N", help="draw from the N likeliest tokens; 0 for all")
    group.add_argument(
        "--top-p", type=float, metavar="X", help="draw from the likeliest that make up this share"
    )
    group.add_argument("--repetition-penalty", type=float, metavar="X", help="above 1 discourages repeats")
    group.add_argument("--seed", type=int, metavar="N", help="draw the same text again")


def _print_answer(generator: Generator, prompt: Any, arguments: argparse.Namespace) -> str:
    settings = {name: value for name in _SETTINGS if (value := getattr(arguments, name)) is not None}
    pieces = []
    for piece in generator.stream(prompt, raw=arguments.raw, **settings):
        print(piece, end="", flush=True)
        pieces.append(piece)
    print(flush=True)
    made = generator.statistics
    reading = f"prompt: {made.prompt_tokens} tokens in {made.prompt_seconds:.2f} s"
    writing = f"answer: {made.new_tokens} tokens, {made.tokens_per_second:.1f} tokens/s"
    display.say(f"{reading}; {writing}{_ENDINGS.get(made.ended_by, '')}", sys.stderr)
    return "".join(pieces)


def _turns() -> Iterator[str]:
    if sys.stdin.isatty():
        print("Type a message. Ctrl-D ends the conversation.", file=sys.stderr)
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        if not line:
            return
        if line.strip():
            yield line.strip()


def main(arguments: argparse.Namespace) -> None:
    from ..text import Generator

    generator = Generator(
        arguments.model,
        arguments.tokenizer,
        guess=not arguments.no_guess,
        cache_dtype=arguments.cache_dtype,
        **options.session_options(arguments),
    )
    chats = generator.can_chat and not arguments.raw
    if arguments.system is not None and not chats:
        raise InputError("--system needs a model with a chat template, and no --raw")
    messages = [] if arguments.system is None else [{"role": "system", "content": arguments.system}]
    for text in _turns() if arguments.prompt is None else [arguments.prompt]:
        if not chats:
            _print_answer(generator, text, arguments)
            continue
        messages.append({"role": "user", "content": text})
        messages.append({"role": "assistant", "content": _print_answer(generator, messages, arguments)})
