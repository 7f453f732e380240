"""The plugin manager, and the built-in plugins, which use the same hooks as anyone's."""
