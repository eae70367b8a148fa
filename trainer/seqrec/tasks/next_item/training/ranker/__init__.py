"""Fitting the rankers: their examples, the linear model, the trees, and the choice among them."""
