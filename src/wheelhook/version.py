"""The version, where both the build and a zipapp can read it."""

__version__ = "0.3.0"
