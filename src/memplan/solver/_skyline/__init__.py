"""The skyline dive and search."""
