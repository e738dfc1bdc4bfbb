"""From measurements to cubes that say how far they can be trusted."""
