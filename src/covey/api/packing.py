"""Training several seeds of one run together. Each has an ordinary run folder."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping

from covey._startup import without_garbage_collection
from covey.api.interruptions import Interruptions
from covey.api.session import ProfileRevised, Session
from covey.config.plan import Plan
from covey.core.arrays import size_in_bytes
from covey.envs.jax_env import JaxEnv
from covey.errors import InputError, Interrupted, RunError
from covey.runtime.memory import claim_memory, free_memory
from covey.storage.files import CannotWrite
from covey.storage.folder import RunFolder
from covey.training.collectors.pack import Pack, PackedCollector
from covey.training.iteration import Iteration
from covey.training.loop import Loop


def can_pack(plan: Plan) -> bool:
    """Weights & Biases keeps one run to a process."""
    settings = plan.settings
    return isinstance(plan.source.env, JaxEnv) and settings.devices == 1 and not (settings.wandb or settings.data)


def train_together(plan: Plan, folders: Mapping[int, RunFolder], resuming: bool) -> dict[int, Exception]:
    """Train `plan` with each seed, as many at a time as fit in memory. Gives the errors of those that fail."""
    env, seeds, loops = plan.source.env, list(folders), dict[int, Loop]()
    assert isinstance(env, JaxEnv)
    with without_garbage_collection():
        pack = Pack(
            env,
            Iteration(plan.assignment, profile=plan.source.profile),
            seeds,
            lambda: {s: loop.steps_to_pause() for s, loop in loops.items()},
        )
        needed = (len(seeds) + 2) * size_in_bytes(pack.template)  # one seed's is copied as it is saved or restored
        needed += pack.compile() if needed < free_memory() else 0
    if needed > free_memory() and len(seeds) > 1:
        halves = [{seed: folders[seed] for seed in half} for half in (seeds[::2], seeds[1::2])]
        return train_together(plan, halves[0], resuming) | train_together(plan, halves[1], resuming)
    claim_memory(needed, size_in_bytes(pack.template))

    evaluator, interruptions, failures = plan.evaluator(), Interruptions(), dict[int, Exception]()
    sessions, revised = dict[int, Session](), dict[int, ProfileRevised]()

    def for_each_seed(work: Callable[[Loop], None]) -> None:
        """A seed that has finished is saved at once, and one that fails stops no other."""
        for seed, loop in list(loops.items()):
            try:
                work(loop)
                if loop.is_finished:
                    loops.pop(seed).end()
            except ProfileRevised as revision:  # the seed needs another program than the pack's
                revised[seed] = revision
                del loops[seed]
            except CannotWrite:
                raise
            except (InputError, RunError) as error:
                failures[seed] = error
                loops.pop(seed, None)

    with contextlib.ExitStack() as stack:
        for seed, folder in folders.items():
            own_plan = dataclasses.replace(plan, settings=plan.settings.replace(seed=seed))
            session = sessions[seed] = Session(own_plan, (), None, True, interruptions)
            session.use(PackedCollector(pack, seed), evaluator)
            try:
                stack.enter_context(folder.locked())
                if not resuming:
                    folder.require_vacant()
                loops[seed] = stack.enter_context(session.opened(folder, resuming))
            except InputError as error:
                failures[seed] = error
        for_each_seed(Loop.begin)
        while loops and not interruptions.is_signalled:
            for_each_seed(Loop.step)
        for loop in loops.values():
            loop.end()
    for seed, revision in revised.items():
        if interruptions.is_signalled:
            break
        try:
            with folders[seed].locked():
                sessions[seed].run(folders[seed], revision)
        except CannotWrite:
            raise
        except (InputError, RunError) as error:
            failures[seed] = error
    if interruptions.is_signalled:
        raise Interrupted("Stopped, with a checkpoint of each seed.")
    return failures
