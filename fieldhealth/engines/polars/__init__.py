"""The engine for files and frames: batches of rows, worked on side by side in Polars."""
