"""The kinds of data that a fit accepts, and the transforms that prepare them."""
