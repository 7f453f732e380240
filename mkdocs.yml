site_name: wheelhook
docs_dir: plugin_docs
theme:
  name: readthedocs
  highlightjs: false
extra_css:
  - style.css
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - tables
  - toc:
      permalink: true
nav:
  - Start here: index.md
  - On the Pi:
      - Boards and systems: boards.md
      - Getting wheelhook: getting.md
      - Applications and scripts: tasks/tools.md
      - Upgrading and mending: tasks/upkeep.md
      - Another Python: tasks/python.md
      - Troubleshooting: troubleshooting.md
  - From a PC:
      - Deploying: tasks/deploy.md
      - Working from a PC: tasks/pc.md
      - Source builds: tasks/building.md
      - Requirements and locks: tasks/locks.md
      - Bundles: tasks/bundles.md
      - Images: tasks/images.md
      - Docker cross-builds: tasks/docker.md
      - Fleets: tasks/fleets.md
      - Rust: tasks/rust.md
      - apt archives: tasks/archives.md
  - With other installers:
      - pip: tasks/pip.md
      - uv: tasks/uv.md
  - What gets installed:
      - How selection works: selection.md
      - Missing imports: imports.md
      - Hashes, constraints and dates: policy.md
      - Promises and limits: promises.md
      - Measurements: measurements.md
  - For programmers:
      - Your own installer: installer.md
      - A first plugin: first-plugin.md
      - Architecture: architecture.md
  - Reference:
      - Commands: reference/commands.md
      - Settings: reference/settings.md
      - JSON and formats: reference/json.md
      - API: reference/api.md
      - Hooks: reference/hooks.md
      - Types: reference/types.md
      - Test fixtures: reference/testing.md
