"""A model at one moment, and all that can be done with it without changing it."""
