"""A model of the default that is ready to label."""

from dataclasses import dataclass, field

from bayesmorph.kernels.compiler import Array
from bayesmorph.methods.auto.candidates import Recipe
from bayesmorph.methods.auto.texture_predictor import TexturePredictor
from bayesmorph.methods.shared.field_predictor import FieldPredictor
from bayesmorph.methods.shared.separation import Separation


@dataclass(frozen=True, eq=False)
class Fitted:
    """A `predictor` of so many `classes`. `labelled` holds some measurements, and their ids from 1.

    `is_constant` says that the classes are constant but for noise, and `is_white` that this noise is
    independent. With `is_shared`, they have one covariance. `separation` is theirs, unless they are plain,
    and `is_doubtful` says that one class would have done about as well. Each class has `kept` at least that
    share of the size that its candidate gave it.
    """

    predictor: FieldPredictor | TexturePredictor
    classes: int
    labelled: tuple[Array, Array]
    recipe: Recipe = field(default_factory=lambda: Recipe(shading_is_gain=False))
    iterations: int = 1
    converged: bool = True
    is_constant: bool = False
    is_white: bool = False
    is_shared: bool = True
    separation: Separation | None = None
    is_doubtful: bool = False
    kept: float = 1.0
    notes: tuple[str, ...] = ()
