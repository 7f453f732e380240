"""`Session` and its verbs."""
