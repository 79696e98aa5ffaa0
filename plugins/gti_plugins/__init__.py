"""The built-in backends and baseline estimators. They use the public API only."""
