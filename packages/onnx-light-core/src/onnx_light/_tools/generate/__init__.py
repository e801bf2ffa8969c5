"""Text generation: a thin layer on `State`."""
