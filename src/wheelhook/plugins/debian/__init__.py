"""What Debian knows, from tables that `tools/debian_tables.py` draws from its indexes."""
