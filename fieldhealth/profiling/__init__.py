"""Profiles: the engines' metrics for each column, window and slice, kept in the store and compared from there."""
