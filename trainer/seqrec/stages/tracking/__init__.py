"""Mirroring the registry in MLflow. The store is the truth, and MLflow is made to match it."""
