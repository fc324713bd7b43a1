"""Names, presets and config files become a plan for a run."""
