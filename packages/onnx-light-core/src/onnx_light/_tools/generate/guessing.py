"""Guesses the next tokens from text already seen, which is known as prompt lookup decoding.

If the last few tokens have occurred before, what followed them then may follow again. One run checks several
guesses for little more than the price of one token, since its time goes into reading the weights.
"""

from __future__ import annotations

from collections.abc import Iterable

_LONGEST_KEY, _SHORTEST_KEY = 4, 2
_MOST_GUESSES = 7
_LONGEST_MATCH = 16  # A longer match makes a guess no likelier.


class Guesser:
    def __init__(self, tokens: Iterable[int]) -> None:
        self._tokens: list[int] = []
        self._followers: dict[tuple[int, ...], int] = {}  # These are the positions after each run of tokens.
        self._needed = (
            _LONGEST_KEY  # The text must repeat this many tokens before a guess is worth its price.
        )
        for token in tokens:
            self.append(token)

    def append(self, token: int) -> None:
        position = len(self._tokens)
        for length in range(_SHORTEST_KEY, min(_LONGEST_KEY, position) + 1):
            self._followers[tuple(self._tokens[-length:])] = position
        self._tokens.append(token)

    def guess(self, most: int) -> list[int]:
        """Returns up to `most` tokens, and the more of them the longer the text has been repeating."""
        tokens = self._tokens
        keys = (tuple(tokens[-length:]) for length in range(_LONGEST_KEY, _SHORTEST_KEY - 1, -1))
        start = next((self._followers[key] for key in keys if key in self._followers), 0)
        matched = 0
        while matched < min(start, _LONGEST_MATCH) and tokens[start - 1 - matched] == tokens[-1 - matched]:
            matched += 1
        if matched < self._needed:
            return []
        return tokens[start : start + min(most, matched, _MOST_GUESSES)]

    def learn(self, guessed: int, right: int) -> None:
        """Backs off after a run of guesses that were mostly wrong, and grows bolder after others."""
        if 2 * right >= guessed:
            self._needed = max(self._needed - 1, _SHORTEST_KEY)
        else:
            self._needed = min(self._needed + (1 if right else 2), _LONGEST_MATCH)
