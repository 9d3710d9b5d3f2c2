"""Plaques, tangles, vessels and cortical layers."""
