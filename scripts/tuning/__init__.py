"""The code behind scripts/default-tables."""
