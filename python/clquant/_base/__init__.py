"""What every other package may use: element types, reprs, plots and optional packages."""
