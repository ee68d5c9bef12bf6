"""The operators, by family. Each checks host values and describes one call of the core."""
