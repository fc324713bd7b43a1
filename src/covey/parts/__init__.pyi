from .agents.actor import (
    Actor as Actor,
    LogStds as LogStds,
    action_distribution as action_distribution,
    initial_log_stds as initial_log_stds,
    require_no_entity_actions as require_no_entity_actions,
)
from .agents.agent_network import (
    ActingNetwork as ActingNetwork,
    AgentNetwork as AgentNetwork,
    Choice as Choice,
    history_network as history_network,
)
from .agents.autoregressive import (
    CENTRAL_NOTE as CENTRAL_NOTE,
    Autoregressive as Autoregressive,
    RetentionSettings as RetentionSettings,
    TransformerActor as TransformerActor,
    TransformerSettings as TransformerSettings,
    TransformerTrunk as TransformerTrunk,
)
from .agents.averaging import (
    AveragedPolicy as AveragedPolicy,
    Reservoir as Reservoir,
    WithAverage as WithAverage,
    average_loss as average_loss,
)
from .agents.channels import (
    Channel as Channel,
    EpsilonGreedyChannel as EpsilonGreedyChannel,
    NoisyChannel as NoisyChannel,
)
from .agents.communication import (
    CommunicatingNetwork as CommunicatingNetwork,
    CommunicatingPolicy as CommunicatingPolicy,
    CommunicationMemory as CommunicationMemory,
    CommunicationOutputs as CommunicationOutputs,
    MessageLayout as MessageLayout,
)
from .agents.deterministic_actor import (
    ActorOutput as ActorOutput,
    DeterministicActor as DeterministicActor,
    NoisyHead as NoisyHead,
)
from .agents.exploration import EpsilonSettings as EpsilonSettings, TeamNoiseSettings as TeamNoiseSettings
from .agents.mean_field import MeanFieldSettings as MeanFieldSettings, same_step_inputs as same_step_inputs
from .agents.memory import ActionInputs as ActionInputs
from .agents.mixing import MixerSettings as MixerSettings, TeamValueSettings as TeamValueSettings, mix as mix
from .agents.policy import ActorPolicy as ActorPolicy, Head as Head, Sampling as Sampling
from .agents.q_critic import ChoiceCritic as ChoiceCritic, ChoiceValues as ChoiceValues, QCritic as QCritic
from .agents.q_network import (
    EpsilonGreedy as EpsilonGreedy,
    EpsilonGreedyHead as EpsilonGreedyHead,
    QNetwork as QNetwork,
    QNetworkCritic as QNetworkCritic,
)
from .agents.separate_actors import distribution_of_agent as distribution_of_agent, with_agent_from as with_agent_from
from .agents.value_critic import (
    ActorAndCritic as ActorAndCritic,
    CriticInput as CriticInput,
    SharedTrunk as SharedTrunk,
    ValueCritic as ValueCritic,
)
from .layers.boards import BoardEncoder as BoardEncoder, has_board as has_board
from .layers.cells import CELLS as CELLS, Cell as Cell
from .layers.dense import MLP as MLP, Dense as Dense, layer_norm as layer_norm
from .layers.encoders import make_encoder as make_encoder
from .layers.mixers import (
    HYPERNETWORK_SCALE as HYPERNETWORK_SCALE,
    Mixer as Mixer,
    MonotonicMixer as MonotonicMixer,
    SumMixer as SumMixer,
    UnrestrictedMixer as UnrestrictedMixer,
)
from .layers.neighbourhood import Neighbourhood as Neighbourhood
from .layers.retention import Retention as Retention
from .layers.settings import (
    NETWORKS as NETWORKS,
    ArchitectureSettings as ArchitectureSettings,
    LayerSettings as LayerSettings,
    NetworkSettings as NetworkSettings,
    only_architecture as only_architecture,
)
from .layers.transformer import Attention as Attention
from .learners.actor_critic import (
    ActorCritic as ActorCritic,
    Advantages as Advantages,
    ReturnStatistics as ReturnStatistics,
)
from .learners.actor_critic_settings import (
    A2CDefaults as A2CDefaults,
    CentralCriticSettings as CentralCriticSettings,
    ppo_defaults as ppo_defaults,
)
from .learners.architecture import (
    communication_note as communication_note,
    require_silent_network as require_silent_network,
    with_critic_of_actions as with_critic_of_actions,
)
from .learners.gradient_step import GradientStep as GradientStep, LossMetrics as LossMetrics, ValueErrors as ValueErrors
from .learners.learner import Learner as Learner, Trainable as Trainable
from .learners.objectives import Objective as Objective
from .learners.off_policy import OffPolicy as OffPolicy
from .learners.off_policy_actor_critic import OffPolicyActorCritic as OffPolicyActorCritic
from .learners.on_policy import Epochs as Epochs, OnPolicy as OnPolicy, over_steps as over_steps
from .learners.q_learning import QLearning as QLearning, QWeights as QWeights
from .learners.state import LearnerState as LearnerState
from .networks.inputs import Hidden as Hidden, Inputs as Inputs
from .networks.many_roles import PaddedObservations as PaddedObservations
from .networks.team_network import TeamNetwork as TeamNetwork
from .networks.user_network import Network as Network
from .presets import (
    A2C_PRESETS as A2C_PRESETS,
    AVERAGING_PRESETS as AVERAGING_PRESETS,
    BATTLE_ACTOR_CRITIC_PRESETS as BATTLE_ACTOR_CRITIC_PRESETS,
    CROWD_ACTOR_CRITIC_PRESETS as CROWD_ACTOR_CRITIC_PRESETS,
    CROWD_Q_LEARNING_PRESETS as CROWD_Q_LEARNING_PRESETS,
    ISING_PRESETS as ISING_PRESETS,
    PARTICLE_TASKS as PARTICLE_TASKS,
    PPO_PRESETS as PPO_PRESETS,
    Q_LEARNING_PRESETS as Q_LEARNING_PRESETS,
    TEAM_CRITIC_PRESETS as TEAM_CRITIC_PRESETS,
)
from .rl.action_values import (
    ActionValues as ActionValues,
    boltzmann_policy as boltzmann_policy,
    chosen_values as chosen_values,
    expected_values as expected_values,
    greedy_actions as greedy_actions,
    of_choices as of_choices,
    require_discrete as require_discrete,
)
from .rl.adaptation import Adaptation as Adaptation
from .rl.batch import Batch as Batch, Critic as Critic, first_row as first_row
from .rl.distributions import (
    ActionDistribution as ActionDistribution,
    ActionNoise as ActionNoise,
    action_features as action_features,
    split_outputs as split_outputs,
    squashed as squashed,
    squashing_log_slope as squashing_log_slope,
    with_acted_flag as with_acted_flag,
)
from .rl.imitation import choice_imitation as choice_imitation, margin_imitation as margin_imitation
from .rl.losses import (
    clipped_surrogate as clipped_surrogate,
    masked_mean as masked_mean,
    ppo_policy_loss as ppo_policy_loss,
    probability_ratio as probability_ratio,
    qmix_loss as qmix_loss,
    td_loss as td_loss,
    value_loss as value_loss,
)
from .rl.normalisers import (
    Moments as Moments,
    StateNormaliser as StateNormaliser,
    TeamNormaliser as TeamNormaliser,
    ValueNormaliser as ValueNormaliser,
)
from .rl.optimisers import (
    OptimiserSettings as OptimiserSettings,
    linear_schedule as linear_schedule,
    update_target as update_target,
)
from .rl.replay import Replay as Replay
from .rl.returns import (
    Transitions as Transitions,
    agent_transitions as agent_transitions,
    lambda_returns as lambda_returns,
    one_step_returns as one_step_returns,
    q_lambda_returns as q_lambda_returns,
    signed_root as signed_root,
    signed_square as signed_square,
    team_transitions as team_transitions,
    values_after_waiting as values_after_waiting,
)
