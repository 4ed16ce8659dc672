"""Bringing in SSDs that other projects trained."""
