"""The `clquant` command, which docs/rigs.md describes. Nothing here is public."""
