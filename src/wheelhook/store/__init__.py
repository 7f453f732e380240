"""The disk, the network and the cache."""
