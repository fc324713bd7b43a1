site_name: Covey
site_dir: build/site
use_directory_urls: false
strict: true
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css:
  - site.css
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [tools/setting_docstrings.py]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            line_length: 88
            merge_init_into_class: true
            members_order: source
            filters: ["!^_", "^__call__$"]
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
markdown_extensions:
  - pymdownx.superfences
hooks:
  - tools/site_pages.py
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Start:
      - Covey: index.md
      - tutorial.md
      - concepts.md
  - Using Covey:
      - usage.md
      - environments.md
      - profile.md
      - suites.md
      - tasks.md
      - choosing.md
      - slow-simulators.md
      - rules.md
      - scenarios.md
      - measures.md
      - signals.md
      - self-play.md
      - data.md
      - deployment.md
      - machines.md
  - Results you can trust:
      - studies.md
      - reports.md
      - judging.md
      - results.md
      - performance.md
  - Algorithms:
      - actor-critic.md
      - value-factorisation.md
      - maddpg.md
      - communication.md
      - messages.md
      - mean-field.md
  - Extending Covey:
      - networks.md
      - own-algorithm.md
      - trainer.md
  - Reference:
      - api.md
      - runs.md
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
not_in_nav: |
  examples/*
  LICENSE.md
