"""The plan, the driver and the schedule of a search, and the three families of kernels that moves use."""
