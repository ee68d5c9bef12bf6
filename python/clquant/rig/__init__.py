"""The `clquant` command, which docs/guides/rigs.md describes. Nothing here is public."""
