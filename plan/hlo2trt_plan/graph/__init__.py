"""A small SSA graph: ops, types, regions and source locations."""
