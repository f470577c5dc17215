"""Scan each table when a window is due. Nothing is imported here, so that a worker can be started without delay."""
