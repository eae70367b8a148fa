"""In which order should these candidates stand? Fusion-in-T5."""
