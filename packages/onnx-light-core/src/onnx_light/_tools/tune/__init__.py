"""The calibrations that fill the tuning cache."""
