"""One reader per file format, each returning a `RawTable`."""
