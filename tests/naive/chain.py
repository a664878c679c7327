import itertools

import numpy as np


def every_path(log_densities, used, initial, transitions):
    """Each path of one chain (steps, classes), and its joint probability with the measurements."""
    steps, classes = log_densities.shape
    paths = np.array(list(itertools.product(range(classes), repeat=steps)))
    joint = np.ones(len(paths))
    for t in range(steps):
        linked = t > 0 and used[t] and used[t - 1]
        joint *= transitions[paths[:, t - 1], paths[:, t]] if linked else initial[paths[:, t]]
        if used[t]:
            joint *= np.exp(log_densities[t, paths[:, t]].astype(float))
    return paths, joint
