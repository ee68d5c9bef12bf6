"""Operators that keep weights of their own on the device."""
