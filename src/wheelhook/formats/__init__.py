"""The files that users write: requirements, projects, locks and configuration."""
