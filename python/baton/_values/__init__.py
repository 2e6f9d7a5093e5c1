"""Packs Python values into slots and unpacks them, with one adapter for each framework."""
