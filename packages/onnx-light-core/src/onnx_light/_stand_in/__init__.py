"""This folder goes first on `sys.path`, so that `import onnxruntime` finds the package in it."""
