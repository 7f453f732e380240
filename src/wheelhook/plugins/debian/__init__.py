"""All that knows apt, dpkg or Debian's packages. The rest of wheelhook reaches it by hooks."""
