"""The part of onnxruntime's tools that libraries need just to run a model, for when it is not installed."""
