"""Runs the examples and commands of the manual, for test_manual.py."""
