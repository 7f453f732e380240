"""Toolchains: each gives a build the compilers of one language, or limits what they use."""
