"""Runs pip, uv or another installer against the gateway."""
