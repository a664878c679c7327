"""A model that is ready to label, and what the summary says about it."""

from dataclasses import dataclass, field
from typing import Any

from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto.choice import Proposal
from bayesmorph.methods.auto.texture_predictor import TexturePredictor
from bayesmorph.methods.shared.contract import Fit
from bayesmorph.methods.shared.field_predictor import FieldPredictor


@dataclass(frozen=True, eq=False)
class Finished:
    """`parts` are those of its proposal, and `labelled` holds some measurements and their ids, from 1."""

    predictor: FieldPredictor | TexturePredictor
    classes: int
    parts: tuple[str, ...]
    labelled: tuple[Array, Array]
    iterations: int = 1
    converged: bool = True
    is_white: bool = False
    shared: bool = True
    notes: tuple[str, ...] = field(default=(), kw_only=True)

    def as_fit(self, proposals: list[Proposal]) -> Fit:
        parameters = self._parameters()
        scores = [
            {
                "parts": [part for part in each.parts if part != "none"],
                "gain": each.separation.gain,
                "valley": each.valley,
                "merit": float(each.merit),
            }
            for each in proposals
        ]
        details = {"model_scores": scores, "explanation": self._explanation(parameters)}
        outcome = self.classes, self.iterations, self.converged
        return Fit(self.predictor, *outcome, parameters, details, self.labelled, notes=self.notes)

    def _parameters(self) -> dict[str, Any]:
        model = self.predictor
        found = {
            "texture": "texture" in self.parts,
            "noise": "white" if self.is_white else "correlated",
            "stabilise": next((part for part in self.parts if part in ("root", "log")), "none"),
            "covariance": "shared" if self.shared else "separate",
        }
        if isinstance(model, TexturePredictor):
            unused = {"outliers": False, "shading": "none", "smoothing": 0.0, "rims": False}
            return found | unused | model.brightness.describe()
        return found | {
            "outliers": model.outliers is not None,
            "shading": model.shading.kind if model.shading else "none",
            "shading_is_gain": "gain" in self.parts,
            "smoothing": model.smoothing,
            "rims": model.rims,
            "beta": model.field.beta,
            "sweeps": model.field.sweeps,
            **model.features.describe(),
        }

    def _explanation(self, chosen: dict[str, Any]) -> str:
        found = f"Found {self.classes} class{'es' * (self.classes > 1)}"
        if chosen["texture"]:
            return f"{found} by texture: their grain, direction or local energy."
        steps = [
            chosen["stabilise"] != "none" and f"took a {chosen['stabilise']} of the values",
            "hue" in self.parts and "used the colour without the brightness",
            chosen["outliers"] and "levelled outliers",
            chosen["shading"] != "none" and f"removed {chosen['shading']} shading",
            chosen["smoothing"] and f"smoothed by {chosen['smoothing']:.1f} pixels",
            chosen["rims"] and "dissolved false rims",
        ]
        done = ", ".join(step for step in steps if step)
        spread = "the same spread" if self.shared else "their own spreads"
        noise = "independent" if self.is_white else "correlated"
        return (
            f"{found} by their values, with {spread} and {noise} noise; "
            f"{done and done + ' and '}gave neighbours a weight of {chosen['beta']:.2f}."
        )
