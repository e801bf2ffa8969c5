"""What a plugin hands over: kernels, schemas and tuning parameters."""
