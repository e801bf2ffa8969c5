site_name: onnx-light
site_description: An ONNX runtime whose kernels are pip packages
site_dir: build/manual
strict: true

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from elsewhere.

extra_css: [manual.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [packages/onnx-light-core/src, packages/onnx-light-cpu/src, packages/yaourt-fused-ops/src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            docstring_section_style: list
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            filters: ["!^_", "!^blocks$"]

validation:
  omitted_files: warn
  absolute_links: warn
  anchors: warn

nav:
  - Start here:
      - index.md
      - install.md
      - onnxruntime.md
      - kernels.md
  - How to run models:
      - sessions.md
      - inspecting.md
      - services.md
      - language-models.md
      - batch.md
      - plan-cache.md
      - tuning.md
      - optimizing.md
  - How to extend it:
      - plugins.md
      - checking.md
      - guides/fusing.md
      - rewrites.md
      - guides/simd.md
      - guides/numba.md
      - guides/another-engine.md
      - guides/crashes.md
      - import-failures.md
  - Reference:
      - api.md
      - api-extending.md
      - api-onnxruntime.md
      - onnxruntime-reference.md
      - kernel-reference.md
      - tuning-reference.md
      - cpp.md
      - cpu.md
      - quantized.md
      - low-bit-weights.md
      - operators.md
      - ml-and-microsoft-operators.md
      - fused-operators.md
  - The project:
      - performance.md
      - benchmarks.md
      - architecture.md
