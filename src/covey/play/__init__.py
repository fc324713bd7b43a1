"""Playing episodes: who plays each team, the loop that steps an environment, and the scores."""
