"""Turns prompts and conversations into tokens, and tokens into text."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from ..._base.errors import InputError, OnnxLightError, describe
from .files import Files

try:
    import jinja2.sandbox
    import tokenizers  # Its interface changed in 1.0, with which transformers does not install.
except ImportError as error:
    raise OnnxLightError(f"generating text needs the extra `text`: pip install {error.name}") from None

Message = Mapping[str, str]

_BREAK = "\ufdd0"  # This noncharacter keeps a user's text from spelling a control token.
_TRAINING_TAGS = re.compile(r"(\{%-?)\s*(end)?generation\s*(-?%\})")  # They only mark text for fine-tuning.


def _refuse(message: str) -> NoReturn:
    raise InputError(f"the model's chat template refuses the conversation: {message}")


def _template_source(files: Files, settings: Mapping[str, Any]) -> str | None:
    source = files.text("chat_template.jinja") or settings.get("chat_template")
    if isinstance(source, list):
        return next((entry["template"] for entry in source if entry["name"] == "default"), None)
    return source


class Vocabulary:
    def __init__(self, files: Files) -> None:
        text = files.tokenizer_text()
        try:
            self._tokenizer: Any = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # The library raises nothing more specific.
            raise InputError(f"the tokenizer is not in the format of tokenizer.json: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        settings = files.settings("tokenizer_config.json")
        named = {key: value for key, value in settings.items() if key.endswith("_token")}
        self._named = {
            key: value["content"] if isinstance(value, dict) else value for key, value in named.items()
        }
        self._template = _template_source(files, settings)
        special = [
            token.content for token in self._tokenizer.get_added_tokens_decoder().values() if token.special
        ]
        longest_first = sorted((token for token in special if len(token) > 1), key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    @property
    def can_chat(self) -> bool:
        return self._template is not None

    @property
    def end_token(self) -> int | None:
        name = self._named.get("eos_token")
        return self._tokenizer.token_to_id(name) if name else None

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        try:
            text.encode()
        except UnicodeError:
            raise InputError(
                "the prompt holds bytes that are not text in the encoding of this terminal"
            ) from None
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        """What a message says stays text, even where it spells one of the template's control tokens."""
        broken = [
            {
                **message,
                "content": self._control.sub(lambda m: m[0][0] + _BREAK + m[0][1:], message["content"]),
            }
            for message in messages
        ]
        text = self._render(broken)
        if _BREAK not in text:
            return self.encode(text, add_special_tokens=False)
        tokens: list[int] = []
        for index, piece in enumerate(self._control.split(text)):
            self._tokenizer.encode_special_tokens = index % 2 == 0  # The odd pieces are the control tokens.
            try:
                tokens += self.encode(piece.replace(_BREAK, ""), add_special_tokens=False)
            finally:
                self._tokenizer.encode_special_tokens = False
        return tokens

    def _render(self, messages: Sequence[Message]) -> str:
        if self._template is None:
            raise InputError("the model has no chat template, so it can only continue a text")
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        helpers = {"raise_exception": _refuse, "strftime_now": datetime.datetime.now().strftime}
        try:
            template = sandbox.from_string(_TRAINING_TAGS.sub(r"\1 \2with \3", self._template), helpers)
            return str(template.render(messages=messages, add_generation_prompt=True, **self._named))
        except (jinja2.TemplateError, TypeError) as error:
            raise InputError(f"the model's chat template failed: {describe(error)}") from None

    def decoder(self, before: Sequence[int] = ()) -> Callable[[int], str]:
        """Returns a function that gives each token's text, and holds a character back until it is whole.

        `before` is the text that they continue, by which a tokenizer knows whether a word gets its space.
        """
        stream = tokenizers.decoders.DecodeStream(skip_special_tokens=True)
        for token in before:
            stream.step(self._tokenizer, token)
        return lambda token: stream.step(self._tokenizer, token) or ""
