"""Matching objects to priors, and the losses built on it: one file a head."""
