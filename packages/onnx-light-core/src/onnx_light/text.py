"""Generates text with a language model. It needs the extra `text`."""

from ._tools.generate.generator import Generator, Statistics

__all__ = ["Generator", "Statistics"]
