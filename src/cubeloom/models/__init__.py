"""Readings and an operator in, an estimate out."""
