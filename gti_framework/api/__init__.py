"""The path from the user's input to a result."""
