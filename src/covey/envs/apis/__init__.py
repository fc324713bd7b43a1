"""The APIs that Python environments are written for, each adapted to the one interface `Game`."""
