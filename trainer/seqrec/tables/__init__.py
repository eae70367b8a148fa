"""Reading the files that users bring, and writing the ones that they take away."""
