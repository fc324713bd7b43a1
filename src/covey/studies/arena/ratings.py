"""Elo-scale ratings, fitted to all games at once, so that their order cannot matter."""

import math

import numpy as np
from numpy.typing import NDArray

_ELO = 400 / math.log(10)
_NEWTON_STEPS = 50


def fit_ratings(points: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Bradley-Terry ratings with a mean of 0, and the half-widths of their 95% intervals.

    `points[i, j]` is what i scored against j: 1 a win and ½ a draw. Each pair is given one more game, drawn, so that a
    player who never loses still has a finite rating.
    """
    points = points + (1 - np.eye(len(points))) / 2
    games, strengths = points + points.T, np.zeros(len(points))
    for _ in range(_NEWTON_STEPS):
        chances = 1 / (1 + np.exp(strengths[None] - strengths[:, None]))
        information = games * chances * (1 - chances)
        covariance = np.linalg.pinv(np.diag(information.sum(1)) - information, rcond=1e-10)
        step = covariance @ (points - games * chances).sum(1)
        strengths += step / max(1, np.abs(step).max())
    return _ELO * strengths, 1.96 * _ELO * np.sqrt(np.diag(covariance))
