"""Implements `baton.Queue`."""
