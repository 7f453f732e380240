"""Bounds on untrusted input, each well above real use."""

DOCUMENT_BYTES = 128 * 2**20
METADATA_BYTES = 16 * 2**20
# Each parsed line costs far more memory than its bytes.
METADATA_LINES = 50_000
REQUIREMENTS_CHARACTERS = 500_000
#: One requirement, and a line of a requirements file, which also has its hashes.
REQUIREMENT_CHARACTERS = 10_000
LINE_CHARACTERS = 200_000
#: What one command is asked for, and how many of those may be on the same project.
REQUIREMENTS = 10_000
REQUIREMENTS_ON_A_PROJECT = 500
# The standard library's parsers take the square of these in time or memory.
TOML_KEY_PARTS = 100
INI_LINES = 10_000
INI_SPACES = 200
ARCHIVE_BYTES = 8 * 2**30
UNPACKED_BYTES = 16 * 2**30
# Real wheels unpack to less than 20 times their size; deflate can reach 1,000.
UNPACKED_RATIO = 200
UNPACKED_RATIO_FROM_BYTES = 2**30
MEMBERS = 200_000
INCLUDE_DEPTH = 32
INCLUDED_FILES = 1_000
RESOLVER_ROUNDS = 20_000
# Each rejected wheel, build or URL costs the planner one more resolve.
PLANNER_ROUNDS = 1_000
RETRY_AFTER_SECONDS = 60
#: A lock or a dry run doesn't download a larger wheel just to inspect it.
INSPECTED_BYTES = 100 * 10**6
#: How many wheels of one project `--try` may reject.
FAILED_IMPORTS = 4
