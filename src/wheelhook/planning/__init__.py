"""From a Goal to a Plan: lists, resolves, fetches or builds, and reviews."""
