"""What a `Trainer` needs around its runner: a start, reports, evaluations, a run folder, and an orderly end."""
