"""The result classes and their summaries."""
