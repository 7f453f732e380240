"""The one HTTP session, and what is built on it: cached pages and remote zip files."""
