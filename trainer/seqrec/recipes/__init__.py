"""The built-in recipes, and reading and checking a user's own."""
