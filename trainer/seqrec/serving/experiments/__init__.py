"""A/B tests: splitting users between arms, and measuring each arm from the live log."""
