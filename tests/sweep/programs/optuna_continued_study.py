"""A worker continues a seeded in-memory study."""
# needs: optuna

import multiprocessing

import optuna

study = None


def objective(trial):
    return (trial.suggest_float("x", -5, 5) - 2) ** 2


def search(trials):
    study.optimize(objective, n_trials=trials)
    return len(study.trials), round(study.best_params["x"], 4)


def main():
    global study
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(study_name="bowl", sampler=optuna.samplers.TPESampler(seed=1))
    print(search(3))
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(search, (12,)))


if __name__ == "__main__":
    main()
