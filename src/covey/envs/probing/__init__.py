"""The probe: brief random play that shows how a Python environment must be read."""
