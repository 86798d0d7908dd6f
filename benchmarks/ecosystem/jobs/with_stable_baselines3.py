"""PPO on CartPole. The fault: the environment, the source of the data, is slow to step."""

import time

import _common as common
import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

LIBRARY = "stable-baselines3"
FAULT = {"id": "input_bound", "culprit": "wait_for_simulator"}
ENVIRONMENTS, HORIZON, BATCH, EPOCHS, ROLLOUTS = 16, 16, 128, 20, 4


def wait_for_simulator():
    time.sleep(0.006)


class Remote(gymnasium.Wrapper):
    def step(self, action):
        wait_for_simulator()
        return super().step(action)


torch.set_num_threads(1)
agent = PPO(
    "MlpPolicy",
    make_vec_env("CartPole-v1", ENVIRONMENTS, wrapper_class=Remote if common.FAULTY else None),
    n_steps=HORIZON,
    batch_size=BATCH,
    n_epochs=EPOCHS,
    policy_kwargs={"net_arch": [512] * 4},
    seed=0,
    device="cpu",
)
with common.timed_loop():
    agent.learn(ROLLOUTS * ENVIRONMENTS * HORIZON)
common.finish(agent.num_timesteps * EPOCHS // BATCH)
