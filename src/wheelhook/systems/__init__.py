"""Debian's archive, the roots that are assembled from it, and the machines that run code."""
