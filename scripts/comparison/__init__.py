"""The implementation of scripts/compare and scripts/instructions."""
