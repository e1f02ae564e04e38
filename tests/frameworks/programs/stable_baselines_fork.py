"""Stable-Baselines3's subprocess environments, with fork by name and a registered environment."""
# needs: stable_baselines3

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import SubprocVecEnv

if __name__ == "__main__":
    entry = "gymnasium.envs.classic_control:CartPoleEnv"
    gym.register("Short-v0", entry_point=entry, max_episode_steps=3)
    envs = SubprocVecEnv([lambda: gym.make("Short-v0")] * 2, start_method="fork")
    envs.seed(0)
    print(envs.reset().round(3).tolist())
    print([envs.step(np.array([0, 1]))[2].tolist() for _ in range(3)])
    envs.close()
