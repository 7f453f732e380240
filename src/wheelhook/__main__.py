"""`python -m wheelhook`."""

from wheelhook.cli.main import main

main()
