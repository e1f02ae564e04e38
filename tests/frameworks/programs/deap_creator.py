"""DEAP makes its classes at run time, inside its own module."""
# needs: deap

import multiprocessing
import random

from deap import algorithms, base, creator, tools

TARGET = []


def score(individual):
    return (sum(a == b for a, b in zip(individual, TARGET)),)


if __name__ == "__main__":
    random.seed(4)
    TARGET.extend([1, 0] * 6)
    creator.create("Best", base.Fitness, weights=(1.0,))
    creator.create("Individual", list, fitness=creator.Best)
    box = base.Toolbox()
    box.register("one", tools.initRepeat, creator.Individual, lambda: random.randint(0, 1), 12)
    box.register("evaluate", score)
    box.register("mate", tools.cxTwoPoint)
    box.register("mutate", tools.mutFlipBit, indpb=0.1)
    box.register("select", tools.selTournament, tournsize=3)
    with multiprocessing.Pool(2) as pool:
        box.register("map", pool.map)
        last, _ = algorithms.eaSimple(
            [box.one() for _ in range(20)], box, 0.5, 0.2, 4, verbose=False
        )
    print([individual.fitness.values[0] for individual in last])
