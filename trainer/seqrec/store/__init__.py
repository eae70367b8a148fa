"""Where runs, artifacts and registered models are kept."""
