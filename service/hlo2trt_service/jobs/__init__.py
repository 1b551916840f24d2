"""Builds from request to result. The job table is the truth; everything else only hurries it."""
