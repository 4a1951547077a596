"""Private: conflicts, cliques, bounds, the validator and the certificate checker."""
