"""Source builds, which resolve and install their own requirements."""
