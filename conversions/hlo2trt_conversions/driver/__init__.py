"""Takes a module through every stage: plans, builds, checks and reports. Start at `compiler`."""
