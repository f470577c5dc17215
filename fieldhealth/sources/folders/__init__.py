"""Tables that are made of several files: which files to read, and how to unite their columns."""
