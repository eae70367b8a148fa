"""The one training loop. It knows a task only as a `Trainable`."""
