"""Devices, contexts, arrays, calls, plans, tuning, and exchange with other libraries."""
