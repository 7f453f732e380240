site_name: wheelhook
docs_dir: plugin_docs
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - tables
  - toc:
      permalink: true
nav:
  - Quick start: index.md
  - Getting wheelhook: getting.md
  - How selection works: selection.md
  - Missing imports: imports.md
  - Hashes, constraints and dates: policy.md
  - Tasks:
      - Applications and scripts: tasks/tools.md
      - Another Python: tasks/python.md
      - Working from a PC: tasks/pc.md
      - Upgrading and mending: tasks/upkeep.md
      - pip: tasks/pip.md
      - uv: tasks/uv.md
      - Requirements and locks: tasks/locks.md
      - Bundles: tasks/bundles.md
      - Deploying: tasks/deploy.md
      - Images: tasks/images.md
      - Docker cross-builds: tasks/docker.md
      - Fleets: tasks/fleets.md
      - Source builds: tasks/building.md
      - Rust: tasks/rust.md
      - apt archives: tasks/archives.md
  - Your own installer: installer.md
  - A first plugin: first-plugin.md
  - Reference:
      - Hooks: reference/hooks.md
      - Types: reference/types.md
      - Test fixtures: reference/testing.md
      - API: reference/api.md
      - Commands: reference/commands.md
      - Settings: reference/settings.md
      - JSON and formats: reference/json.md
  - Promises and limits: promises.md
  - Troubleshooting: troubleshooting.md
  - Measurements: measurements.md
  - Architecture: architecture.md
