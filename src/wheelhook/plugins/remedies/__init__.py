"""Remedies: each reads a failed build's log for one kind of fault, and proposes its cure."""
