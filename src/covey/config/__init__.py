"""From what the user asks for to the plan of a run.

`plan.make_plan` reads a `Request` from the config and the arguments, opens the environment, and has `resolver.resolve`
fill in whatever the request leaves open, from the preset and from `task_defaults`.
"""
