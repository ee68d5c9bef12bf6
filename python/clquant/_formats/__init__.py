"""How floats are written as codes. docs/internals/formats.md describes it."""
