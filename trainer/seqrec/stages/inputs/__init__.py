"""A run's inputs: finding its sources, and caching what is parsed or encoded from them."""
