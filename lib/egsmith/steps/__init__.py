"""One thin module for each rule."""
