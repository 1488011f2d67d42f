"""What the Snakefile needs: the config, the layout of a run, tracking and resources."""
