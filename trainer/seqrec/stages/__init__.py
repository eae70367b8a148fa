"""The five stages. Each reads the artifacts of the ones before it, and commits its own."""
