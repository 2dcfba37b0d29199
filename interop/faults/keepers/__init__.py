"""A quorum of keepers under faults."""
