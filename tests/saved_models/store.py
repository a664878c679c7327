"""Store a model of each case in the current version of the format: `python tests/saved_models/store.py`.

Run it when a version is released. Models that are already stored stay as they are.
"""

from pathlib import Path

import numpy as np
from cases import CASES

import bayesmorph
from bayesmorph.results.storage import VERSION


def main():
    folder = Path(__file__).parent / f"v{VERSION}"
    folder.mkdir(exist_ok=True)
    archive = folder / "labels.npz"
    labels = dict(np.load(archive)) if archive.exists() else {}
    for name, case in CASES.items():
        if name not in labels:
            case.fit().model.save(folder / f"{name}.json")
            labels[name] = case.apply(bayesmorph.load_model(folder / f"{name}.json")).labels
            print("stored", name)
    np.savez_compressed(archive, **labels)


if __name__ == "__main__":
    main()
