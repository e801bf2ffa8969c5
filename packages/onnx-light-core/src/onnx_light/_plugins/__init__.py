"""The hooks, the discovery of plugins, and the registry of what they offer."""
