"""A plan in, engines out. Knows no HTTP."""
