"""gymnasium's vector environments get a local class, a wrapper with a closure, and a global."""
# needs: gymnasium

import gymnasium as gym
import numpy as np

BONUS = 0


def main():
    global BONUS
    BONUS = 5

    class Walk(gym.Env):
        observation_space = gym.spaces.Box(0, 100, (1,))
        action_space = gym.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.place = int(self.np_random.integers(10))
            return np.float32([self.place]), {}

        def step(self, action):
            self.place += int(action)
            return np.float32([self.place]), float(self.place + BONUS), False, False, {}

    gym.register("Walk-v0", entry_point=Walk)
    double = lambda env: gym.wrappers.TransformReward(env, lambda reward: 2 * reward)
    for shared in (True, False):
        envs = gym.make_vec("Walk-v0", 2, "async", {"shared_memory": shared}, [double])
        print(envs.reset(seed=1)[0].tolist(), envs.step(np.array([1, 2]))[1].tolist())
        envs.close()


if __name__ == "__main__":
    main()
