"""Symbolic sizes and intervals. Imports nothing else of ours."""
