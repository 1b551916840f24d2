"""Canonical forms and folding, as small named rewrites under one driver."""
