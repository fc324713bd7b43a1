"""What the commands for many runs call, and print."""

import json
import shlex
import statistics
from typing import Any

from covey.cli.arguments import Arguments, Result
from covey.cli.text import table
from covey.core.errors import InputError, first_few


def study_command(arguments: Arguments) -> Result:
    from covey.studies.running import study

    if arguments.words and "config" in arguments.flags:
        raise InputError("A study takes one file. Put --config's settings in the study's, or leave one out.")
    flags: dict[str, Any] = {"config": next(iter(arguments.words), None), **arguments.flags}
    done = study(grid=arguments.grid, algo_options=arguments.algo, env_options=arguments.env, **flags)
    lines = [f"{len(done.runs)} of {len(done.runs) + len(done.failures)} runs have finished, in {done.path}."]
    lines += [f"Failed: {folder}: {cause}" for folder, cause in done.failures.items()]
    lines += (
        ["A failed run's traceback is in the .log beside it. The same command tries again."] if done.failures else []
    )
    lines += [f"Next:   covey report {shlex.quote(str(done.path))}"] if done.runs else []
    return Result("\n".join(lines), int(bool(done.failures)))


def tune_command(arguments: Arguments) -> Result:
    from covey.studies.design import show_setting
    from covey.studies.tuning.search import tune

    if "out" not in arguments.flags:
        raise InputError("A search needs a folder, in which it can be continued. Give one with --out.")
    algo, env = arguments.words
    tuning = tune(
        algo, env, search=arguments.search, algo_options=arguments.algo, env_options=arguments.env, **arguments.flags
    )
    means = {name: statistics.mean(scores) for name, scores in tuning.scores.items()}
    rows = [["", f"mean {arguments.flags.get('metric', 'return')}", "on each fresh seed"]]
    rows += [[name, f"{means[name]:.4g}", ", ".join(f"{x:.4g}" for x in own)] for name, own in tuning.scores.items()]
    lines = [
        "Trials: " + ", ".join(f"{count} {state}" for state, count in tuning.trials.items()) + ".",
        "Best:   " + " ".join(f"{name}={show_setting(value)}" for name, value in tuning.settings.items()),
        table(rows),
        *(
            ["On fresh seeds the winner did no better than the untuned settings."]
            if means["tuned"] <= means["default"]
            else []
        ),
        f"Next:   {shlex.join(['covey', 'train', algo, env, '--config', str(tuning.config)])}",
    ]
    return Result("\n".join(lines))


def report_command(arguments: Arguments) -> Result:
    from covey.studies.reports.page import report

    found = report(arguments.words, **arguments.flags)
    return Result(f"{table(found.table)}\n\nPage:   {found.page}\nTables and figures: {found.files}")


def arena_command(arguments: Arguments) -> Result:
    from covey.studies.arena.tournament import arena
    from covey.training.scores import UNIT

    as_json = arguments.flags.pop("json", False)
    result = arena(arguments.words, env_options=arguments.env, **arguments.flags)
    if as_json:
        return Result(json.dumps(result.to_json()))
    if result.cross_play:
        heat_map = [f"Heat map: {out}" for out in [arguments.flags.get("out")] if out]
        return Result("\n".join(_cross_play_lines(result.cross_play) + heat_map))
    rows = [["", "player", "rating (95%)", "wins", "draws", "losses", "return", "kills a game"]]
    for rank, (name, rating, (low, high), *counts, mean_return, kills) in enumerate(result.standings, 1):
        rated, killed = f"{rating:.0f} ({low:.0f} to {high:.0f})", "" if kills is None else f"{kills:.1f}"
        rows.append([str(rank), name, rated, *map(str, counts), f"{mean_return:.4g}", killed])
    by = "kills" if rows[1][-1] else "return"
    lines = [table([row if rows[1][-1] else row[:-1] for row in rows])]
    lines.append(f"A game goes to the side with more {by}. Ratings are on Elo's scale. A return is the {UNIT}.")
    return Result("\n".join(lines + [f"Heat map and replays: {out}" for out in [arguments.flags.get("out")] if out]))


def _cross_play_lines(found: Any) -> list[str]:
    numbers = [str(number + 1) for number in range(len(found.names))]
    rows = [[n, a, *(str(found.returns[a, b]) for b in found.names)] for n, a in zip(numbers, found.names, strict=True)]
    first, second = (first_few(seat.agents) for seat in found.seats)
    return [
        table([["", "", *numbers], *rows]),
        "",
        table([["self-play", str(found.self_play)], ["cross-play", str(found.cross_play)], ["gap", str(found.gap)]]),
        f"Each row's player has {first}, and each column's {second}. Returns are averaged over all agents, with 95% "
        "intervals over episodes. For ratings, add --no-cross-play.",
    ]


def exploit_command(arguments: Arguments) -> Result:
    from covey.studies.exploitability.responses import exploit

    as_json = arguments.flags.pop("json", False)
    found = exploit(arguments.words[0], algo_options=arguments.algo, env_options=arguments.env, **arguments.flags)
    if as_json:
        return Result(json.dumps(found.to_json()))
    rows = [["seat", "the policy's return", "a response's", "gain", "exact gain"]]
    for name, seat in found.seats.items():
        rows.append([name, str(seat.own), str(seat.response), str(seat.gain), f"{seat.exact_gain or 0:.4g}"])
    lines = [
        table([row[:-1] if found.exact is None else row for row in rows]),
        "",
        f"Exploitability, at least: {found.lower_bound}",
        *([] if found.exact is None else [f"Exploitability, exactly:  {found.exact:.4g}"]),
        f"That is the mean gain against the {'sampled' if found.sampled else 'greedy'} policy, over "
        f"{len(found.lower_bound.values):,} episodes, with its 95% interval. It is a lower bound, because a response "
        f"with more than {found.steps:,} steps may gain more.",
    ]
    return Result("\n".join(lines))
