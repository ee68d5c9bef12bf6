"""The parts of suite.py. Each yields races, whose results it has verified."""
