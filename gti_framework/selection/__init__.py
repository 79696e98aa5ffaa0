"""The information criterion, maximum likelihood on fixed edges, and stepwise edge selection for any model."""
