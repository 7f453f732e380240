"""Writes locks and bundles."""
