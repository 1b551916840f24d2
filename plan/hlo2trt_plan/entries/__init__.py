"""From modules and the request's options to entries: their weights, names, state and options."""
