"""Operators that compute: element by element, along axes, or as matrices."""
