"""The run folder: its files, their format, and the migrations between formats."""
