"""Implements `baton.Pool`."""
