"""Seeded faults on a cluster of real processes under load, and a check of what it kept."""
