"""Runs a module as uploaded, in a process of its own. No pass of ours touches it."""
