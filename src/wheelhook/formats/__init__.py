"""The files that users write: settings, requirements, projects and locks."""
