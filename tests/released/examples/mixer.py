"""A mixer of your own, for QMIX or Weighted QMIX.

covey train qmix two-step --algo.mixer examples/mixer.py:LinearMixer
"""

import equinox as eqx
import jax

from covey.parts import Mixer


class LinearMixer(Mixer):
    """Q_tot = Σ_i w_i(s) · q_i + V(s), with positive weights. It lies between VDN's mixer and QMIX's."""

    weights: eqx.nn.MLP
    value: eqx.nn.MLP

    def __init__(self, agents, state, key):
        weights_key, value_key = jax.random.split(key)
        self.weights = eqx.nn.MLP(state.size, agents, width_size=32, depth=1, key=weights_key)
        self.value = eqx.nn.MLP(state.size, "scalar", width_size=32, depth=1, key=value_key)

    def __call__(self, utilities, state):
        return jax.nn.softplus(self.weights(state.vector)) @ utilities + self.value(state.vector)
