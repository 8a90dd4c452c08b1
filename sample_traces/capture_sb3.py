"""Record a real PPO run of Stable-Baselines3 on CartPole, perhaps with a planted fault.

    capture_sb3.py OUT --fault env > console.log

After ten rollouts, `env` makes the environment sort an array in every step, and `update` multiplies the
epochs of each update. Both are real work on one thread. It needs stable-baselines3 and tensorboard.
"""

import argparse
import os

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor

ROLLOUTS, HEALTHY_ROLLOUTS = 26, 10

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out")
parser.add_argument("--fault", choices=["env", "update"])
parser.add_argument("--rollout-steps", type=int, default=1024)
parser.add_argument("--sorted-numbers", type=int, default=25_000)
parser.add_argument("--epochs-times", type=int, default=3)
args = parser.parse_args()
os.makedirs(args.out)
os.chdir(args.out)
torch.set_num_threads(1)
NUMBERS = np.random.default_rng(0).random(args.sorted_numbers)
FAULT_AFTER = HEALTHY_ROLLOUTS * args.rollout_steps


class Fault(gymnasium.Wrapper):
    def step(self, action):
        if args.fault == "env" and model.num_timesteps >= FAULT_AFTER:
            np.sort(NUMBERS)
        return super().step(action)


class MoreEpochs(BaseCallback):
    def _on_step(self) -> bool:
        if args.fault == "update" and self.num_timesteps == FAULT_AFTER:
            model.n_epochs *= args.epochs_times
        return True


env = Monitor(Fault(gymnasium.make("CartPole-v1")), "monitor.csv")
model = PPO("MlpPolicy", env, n_steps=args.rollout_steps, seed=0, device="cpu")
model.set_logger(configure(".", ["stdout", "csv", "json", "tensorboard"]))
model.learn(args.rollout_steps * ROLLOUTS, callback=MoreEpochs())
