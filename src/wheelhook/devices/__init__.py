"""Known boards, saved devices and probing an interpreter."""
