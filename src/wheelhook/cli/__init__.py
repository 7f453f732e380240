"""The command line: each command parses its options, calls `Session` and prints."""

import gc

# A short run makes few cycles, and collecting them costs a Pi more than the memory is worth.
# This is not in `main`, since importing click alone would set off twenty collections.
gc.set_threshold(200_000, 20, 20)
