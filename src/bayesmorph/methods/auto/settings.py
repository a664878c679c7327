"""What a user may fix of the default's choices."""

from dataclasses import dataclass
from typing import Literal

from bayesmorph.methods.published.meanfield import MeanField
from bayesmorph.methods.shared.contract import check_choice, check_number
from bayesmorph.methods.shared.shading import KINDS


@dataclass(frozen=True, kw_only=True)
class AutoSettings(MeanField):
    """The fields of `Auto`, which describes them."""

    noise: Literal["white", "correlated", "textured"] | None = None
    texture: bool | None = None
    stabilise: Literal["none", "root", "log"] | None = None
    outliers: bool | None = None
    shading: Literal["none", "broad", "medium", "fine"] | None = None
    smoothing: float | None = None
    rims: bool | None = None
    components: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("noise", self.noise, ("white", "correlated", "textured", None))
        check_choice("stabilise", self.stabilise, ("none", "root", "log", None))
        check_choice("shading", self.shading, ("none", *KINDS, None))
        for name in "texture", "outliers", "rims":
            check_choice(name, getattr(self, name), (True, False, None))
        check_number("smoothing", self.smoothing, 0, 4)
        check_number("components", self.components, 1, 64, whole=True)
        if self.texture and self.sets_values:
            raise ValueError("texture=True classifies by grain alone; leave out the settings for the values")

    @property
    def sets_values(self) -> bool:
        """Whether a part is asked for that only a model of the values has."""
        numbers = self.noise, self.smoothing, self.covariance, self.beta, self.sweeps
        switches = self.stabilise, self.shading, self.outliers, self.rims
        return any(each is not None for each in numbers) or any(
            each not in (None, False, "none") for each in switches
        )
