"""Tessera from Python."""
