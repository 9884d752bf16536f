"""The nanocluster study: hydrogen on clusters, learned from structural descriptors."""
