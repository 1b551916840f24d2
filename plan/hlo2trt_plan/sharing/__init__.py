"""What the programs of one bundle must agree on: the layout of their state, and their weights."""
