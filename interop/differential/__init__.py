"""Seeded sequences of requests, valid and invalid, whose answers two servers must agree on."""
