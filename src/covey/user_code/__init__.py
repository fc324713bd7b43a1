"""The user's own code: importing it, telling its versions apart, and deciding whether a stored run may run it."""
