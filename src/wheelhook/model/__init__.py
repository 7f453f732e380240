"""Frozen values and errors. Nothing here does I/O."""
