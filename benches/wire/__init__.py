"""Benchmarks of the real daemon on loopback, each as a ratio within one run."""
