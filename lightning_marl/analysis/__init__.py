"""Measuring policies, and drawing what was measured."""
