"""What a user may fix of the default's choices."""

from dataclasses import dataclass
from typing import Literal

from bayesmorph.methods.published.meanfield import MeanField
from bayesmorph.methods.shared.contract import check_choice, check_number
from bayesmorph.methods.shared.shading import KINDS


@dataclass(frozen=True, kw_only=True)
class AutoSettings(MeanField):
    """The fields of `Auto`, which describes them."""

    texture: bool | None = None
    stabilise: Literal["none", "root", "log"] | None = None
    bands: Literal["plain", "whitened", "hue"] | None = None
    shading: Literal["none", "broad", "medium", "fine"] | None = None
    shading_is_gain: bool | None = None
    clustering: Literal["k-means", "mixture", "unblurred"] | None = None
    noise: Literal["white", "correlated"] | None = None
    constant: bool | None = None
    outliers: Literal[True, False, "clipped"] | None = None
    smoothing: float | None = None
    rims: bool | None = None
    components: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("stabilise", self.stabilise, ("none", "root", "log", None))
        check_choice("bands", self.bands, ("plain", "whitened", "hue", None))
        check_choice("shading", self.shading, ("none", *KINDS, None))
        check_choice("clustering", self.clustering, ("k-means", "mixture", "unblurred", None))
        check_choice("noise", self.noise, ("white", "correlated", None))
        check_choice("outliers", self.outliers, (True, False, "clipped", None))
        for name in "texture", "shading_is_gain", "constant", "rims":
            check_choice(name, getattr(self, name), (True, False, None))
        check_number("smoothing", self.smoothing, 0, 4)
        check_number("components", self.components, 1, 64, whole=True)
        if self.texture and self.corrects_values:
            raise ValueError("texture=True classifies by grain alone; leave out the settings for the values")

    @property
    def corrects_values(self) -> bool:
        """Whether a curve, a mix of the bands or a shading is asked for, which rules textures out."""
        asked = {self.stabilise, self.bands, self.shading}
        return not asked <= {None, "none", "plain"}

    @property
    def wants_constant(self) -> bool | None:
        """Whether the classes are to be fitted as constant, or None to find that out."""
        if self.constant is None and self.noise is not None:
            return self.noise == "white"
        return self.constant

    @property
    def allows_plain_levels(self) -> bool:
        """Whether nothing is asked for that a model of plainly separate values lacks."""
        if self.texture or self.corrects_values or self.clustering not in (None, "k-means"):
            return False
        return self.wants_constant is not False and self.covariance != "separate"

    def may_use_texture(self, ndim: int) -> bool:
        """Return whether texture is a candidate. In a volume the values are physical, and what users mean."""
        return self.texture is None and ndim == 2 and not self.corrects_values
