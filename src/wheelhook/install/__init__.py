"""Environments, and changing them whole or not at all."""
