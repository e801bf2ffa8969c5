site_name: onnx-light
site_description: An ONNX runtime whose kernels are pip packages
site_dir: build/manual
strict: true

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from elsewhere

validation:
  omitted_files: warn
  absolute_links: warn
  anchors: warn

nav:
  - Getting started: index.md
  - Running models:
      - Sessions: sessions.md
      - Coming from onnxruntime: onnxruntime.md
      - Inspecting a model: inspecting.md
      - Simplifying a model: optimizing.md
      - Tuning: tuning.md
      - The plan cache: plan-cache.md
      - Language models: language-models.md
      - Quantized models: quantized.md
      - Low-bit weights: low-bit-weights.md
      - Batch scoring: batch.md
      - Services: services.md
  - Extending:
      - Writing a kernel: kernels.md
      - Plugins and hooks: plugins.md
      - C++: cpp.md
      - Import failures: import-failures.md
  - Guides for authors:
      - Override Gelu with SIMD C++: guides/simd.md
      - Override Gelu with Numba: guides/numba.md
      - Fuse a pattern: guides/fusing.md
      - Hand a subgraph to another engine: guides/another-engine.md
      - Debug a crash: guides/crashes.md
  - Reference:
      - Python API: api.md
      - The CPU plugin: cpu.md
      - Operators: operators.md
      - ML and Microsoft operators: ml-and-microsoft-operators.md
      - Fused operators: fused-operators.md
  - The project:
      - Performance: performance.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
      - Development: development.md
