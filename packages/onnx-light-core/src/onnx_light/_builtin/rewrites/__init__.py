"""The core's own rewrites."""
