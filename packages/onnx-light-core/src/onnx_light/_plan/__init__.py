"""From a model to the plan that the native executor runs."""
