"""The results of a scan, and the ways in which they are shown."""
