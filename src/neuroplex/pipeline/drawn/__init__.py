"""The user's regions, labels and boxes, placed on a section."""
