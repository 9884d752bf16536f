"""The data that accompany a publication."""
