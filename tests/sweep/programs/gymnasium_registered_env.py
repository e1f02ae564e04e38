"""An environment registered under a new name is made by a worker."""
# needs: gymnasium

import multiprocessing

import gymnasium as gym


def rollout(seed):
    env = gym.make("ShortPole-v0")
    env.reset(seed=seed)
    steps, done = 0, False
    while not done:
        state, _, terminated, truncated, _ = env.step(steps % 2)
        steps, done = steps + 1, terminated or truncated
    return steps, round(float(state[0]), 4)


gym.register(
    "ShortPole-v0", entry_point="gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=6
)


def main():
    print(rollout(0))
    with multiprocessing.Pool(1) as pool:
        print(*pool.map(rollout, [1]))


if __name__ == "__main__":
    main()
