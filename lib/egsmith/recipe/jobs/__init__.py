"""Running one job of a rule."""
