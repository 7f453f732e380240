"""Chooses among the finder's files as pip would, and explains failures. It builds nothing."""
