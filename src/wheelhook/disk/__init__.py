"""File-system and thread primitives that the cache and the environment share."""
