"""Conversion of raw cells to a clean numeric table. Imports only `base`, so every other layer may use it."""
