"""The parts of ci/fuzz.py."""
