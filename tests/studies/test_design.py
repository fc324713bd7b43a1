from pathlib import Path

import pytest
from support.hosted import Toy

import covey
from covey.studies.design import folder_name, make_cells


def labels(**design):
    return [(cell.task, cell.method, cell.seed) for cell in make_cells(design)]


def test_a_setting_goes_to_those_that_have_it_and_a_grid_names_its_cells():
    grid = {"algo": {"clip": ["1e-1", 0.3]}, "env.N": [2]}
    cells = make_cells({"algos": "mappo,qmix", "envs": ["spread", Toy], "seeds": 1, "grid": grid, "algo": {"tau": 0.5}})
    assert [cell.folder for cell in cells] == [
        f"{task}/{method}/seed-0"
        for task in ("spread,N=2", folder_name("support.hosted:Toy"))
        for method in ("mappo,clip=0.1", "mappo,clip=0.3", "qmix")
    ]
    assert cells[0].config == {"algo": {"clip": 0.1}, "env": {"N": 2}, "seed": 0}
    assert cells[-1].config == {"algo": {"tau": 0.5}, "env": {}, "seed": 0}


def test_parts_add_up_and_seeds_come_in_turns():
    parts = [{"algos": ["ippo"], "algo": {"recurrent": True}}, {"algos": [covey.QMIX(lr=0.01)], "seeds": [8]}]
    assert labels(envs=["matrix"], seeds=2, seed=7, part=parts) == [
        ("matrix", "ippo recurrent=true", 7),
        ("matrix", "ippo recurrent=true", 8),
        ("matrix", "qmix lr=0.01", 8),
    ]


def test_any_label_makes_a_safe_folder_of_its_own():
    names = [folder_name(label) for label in ("../a", "..", "a/b", "a:b", "é", "x" * 300, "-a")]
    assert len(set(names)) == len(names)
    assert all(Path(name).name == name and name[0].isalnum() and len(name) < 100 for name in names)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"algos": ["mapo"]}, "Did you mean 'mappo'"),
        ({"algos": None}, "A study needs algos"),
        ({"algos": ["mappo", "mappo"]}, "have one name"),
        ({"envs": ["missing.py:make"]}, "There is no file"),
        ({"grid": {"algo.lr": 0.1}}, "must be a list"),
        ({"grid": {"algo.lr": [0.1, -1]}}, "lr must be above 0"),
        ({"grid": {"lr": [0.1]}}, "is an algorithm's setting"),
        ({"algo_options": {"lrr": 1}}, "Did you mean 'lr'"),
        ({"env_options": {"size": 1}}, "Unknown env setting 'size'"),
        ({"seeds": 0}, "at least 1"),
        ({"step": 5}, "Did you mean 'steps'"),
        ({"out": None}, "needs a folder"),
        ({"ship": ["data"]}, "is for a cluster"),
        ({"ray": "nonsense"}, "Cannot reach a Ray cluster"),
    ],
    ids=str,
)
def test_a_wrong_study_is_refused_before_anything_is_written(change, message):
    with pytest.raises(covey.InputError, match=message):
        covey.study(**{"algos": ["mappo"], "envs": ["spread"], "out": "study"} | change)
    assert not Path("study").exists()
