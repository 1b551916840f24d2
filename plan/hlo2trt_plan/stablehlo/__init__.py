"""Reads and writes StableHLO. The only part of the planner that imports jaxlib."""
