"""The model for logs in which a user's events come several at a time."""
