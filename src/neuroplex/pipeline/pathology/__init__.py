"""Lesions, vessels and layers."""
