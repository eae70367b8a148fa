"""Starting workers: under a local torchrun, or through TorchX."""
