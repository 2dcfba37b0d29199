"""Starts zooka and its peers as real processes, for the interop tests and the benchmark."""
