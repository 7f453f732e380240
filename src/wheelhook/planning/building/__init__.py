"""From source code to a wheel."""
