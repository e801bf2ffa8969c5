"""Convolutions, and the channels-last layout."""
