site_name: sb3-options
site_description: Skills and memory for Stable-Baselines3
strict: true
theme:
  name: readthedocs
  highlightjs: false

nav:
  - index.md
  - Learn: [concepts.md, tutorials.md, troubleshooting.md, guides.md]
  - Algorithms: [vmoc.md, svqn.md, baselines.md, objectives.md]
  - Running: [environments.md, zoo.md, sweeps.md, checkpoints.md, inspect.md]
  - Evidence: [results.md, speed.md]
  - Reference: [api.md, extending.md, architecture.md, references.md]

validation:
  omitted_files: warn
  anchors: warn

hooks: [.ci/docstring_roles.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: sphinx
            # A class documents the arguments that it passes on to its base too.
            docstring_options: {warn_unknown_params: false, warnings: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
