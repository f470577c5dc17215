"""Watch a whole table: summarise each window, and find how a window is unlike those before it.

docs/watch.md explains the method.
"""
