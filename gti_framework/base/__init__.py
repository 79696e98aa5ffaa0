"""The lowest layer: errors, notes, array types, typed options, thread limits and compilation."""
