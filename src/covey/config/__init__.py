"""From what the user asks for to the plan of a run. Start reading at `plan.make_plan`."""
