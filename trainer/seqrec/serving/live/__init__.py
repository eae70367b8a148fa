"""Live events: a durable log that servers append to, follow, and flush to the store."""
