"""Training several seeds of one run together. Each has an ordinary run folder."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping

from covey._startup import without_garbage_collection
from covey.api.session.interruptions import Interruptions
from covey.api.session.lifecycle import Session
from covey.api.trainer import Trainer
from covey.config.plan import Plan
from covey.core.arrays import size_in_bytes
from covey.envs.jax_env import JaxEnv
from covey.errors import InputError, Interrupted, RunError
from covey.runtime.jax_settings import is_debugging
from covey.runtime.memory import claim_memory, free_memory
from covey.storage.files import CannotWrite
from covey.storage.folder import RunFolder
from covey.training.iteration import Iteration
from covey.training.parallel.pack import Pack, PackedRunner


def can_pack(plan: Plan) -> bool:
    """Weights & Biases keeps one run to a process."""
    settings = plan.settings
    is_plain = settings.devices == 1 and not (settings.wandb or settings.data or is_debugging())
    return is_plain and isinstance(plan.source.env, JaxEnv)


def train_together(plan: Plan, folders: Mapping[int, RunFolder], resuming: bool) -> dict[int, Exception]:
    """Train `plan` with each seed, as many at a time as fit in memory. Gives the errors of those that fail."""
    env, seeds, packed = plan.source.env, list(folders), dict[int, Session]()
    assert isinstance(env, JaxEnv)

    def steps_to_pause() -> dict[int, int]:
        return {seed: session.monitor.schedule.steps_to_pause() for seed, session in packed.items()}

    with without_garbage_collection():
        iteration = Iteration(plan.assignment, profile=plan.source.profile)
        pack = Pack(env, iteration, seeds, plan.settings.steps, steps_to_pause)
        size = size_in_bytes(pack.single.template)
        needed = (len(seeds) + 2) * size  # one seed's state is copied as it is saved or restored
        needed += pack.compile() if needed < free_memory() else 0
    if needed > free_memory() and len(seeds) > 1:
        halves = [{seed: folders[seed] for seed in half} for half in (seeds[::2], seeds[1::2])]
        return train_together(plan, halves[0], resuming) | train_together(plan, halves[1], resuming)
    claim_memory(needed, size)

    evaluator, interruptions = plan.evaluator(), Interruptions()
    failures, alone = dict[int, Exception](), dict[int, Session]()

    @contextlib.contextmanager
    def turn_of(seed: int) -> Iterator[Session]:
        """A seed that has finished is closed at once, and one that fails stops no other."""
        session = packed[seed]
        with _noting_failure(failures, seed), session.working():
            yield session
            if not isinstance(session.runner, PackedRunner):  # its profile was revised, so it needs its own program
                alone[seed] = packed.pop(seed)
        if seed in packed and (seed in failures or session.is_done):
            packed.pop(seed).close()

    with interruptions.caught(), contextlib.ExitStack() as stack:
        for seed, folder in folders.items():
            own_plan = dataclasses.replace(plan, settings=plan.settings.replace(seed=seed))
            shared = PackedRunner(pack, seed), evaluator, interruptions
            packed[seed] = Session(own_plan, folder, resumes=resuming, packed=shared)
            stack.push(lambda kind, error, trace, session=packed[seed]: session.close(error))
            with turn_of(seed) as session:
                if resuming:
                    session.resources.enter_context(folder.locked())
                session.start()
        while packed and not interruptions.is_signalled:
            for seed in list(packed):
                with turn_of(seed) as session:
                    session.advance()
        for seed, session in alone.items():
            if not interruptions.is_signalled:
                with _noting_failure(failures, seed), Trainer._of(session) as trainer:
                    trainer.run()
    if interruptions.is_signalled:
        raise Interrupted("Stopped, with a checkpoint of each seed.")
    return failures


@contextlib.contextmanager
def _noting_failure(failures: dict[int, Exception], seed: int) -> Iterator[None]:
    try:
        yield
    except CannotWrite:
        raise
    except (InputError, RunError) as error:
        failures[seed] = error
