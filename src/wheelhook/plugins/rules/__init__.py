"""The rules of selection, a plugin each. None does any I/O."""
