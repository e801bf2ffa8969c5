"""Float matrix products."""
