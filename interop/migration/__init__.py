"""Replaces Apache Kafka brokers with zooka and back, under load, for tests/test_migration.py."""
