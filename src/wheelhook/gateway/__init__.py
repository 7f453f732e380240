"""The Simple API on loopback, and running pip or uv against it."""
