"""Errors, time, text and the other values that every package shares."""
