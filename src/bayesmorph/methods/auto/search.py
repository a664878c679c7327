"""The order in which models are tried for a number of classes. It stops where the answer is plain."""

import math
from functools import cache, partial

from bayesmorph.methods.auto import constants as c
from bayesmorph.methods.auto.account import Finished
from bayesmorph.methods.auto.background import Background
from bayesmorph.methods.auto.choice import Proposal, choose
from bayesmorph.methods.auto.constancy import has_constant_classes, looks_white, may_be_white
from bayesmorph.methods.auto.finish import smoothed_model
from bayesmorph.methods.auto.proposals import Proposer
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.textbook import Textbook
from bayesmorph.methods.shared.clusters import CLASS_VALLEY
from bayesmorph.methods.shared.separation import variance


def best_model(proposer: Proposer, classes: int) -> tuple[Finished, list[Proposal]]:
    """The model, and the proposals that were made on the way."""
    settings, sites = proposer.settings, proposer.sites
    if settings.texture:
        if proposer.textures is None:
            raise ValueError("the image is too small to measure texture in; leave out texture=True")
        proposal = proposer.textures.proposal(classes)
        return proposer.textures.finished(proposal), [proposal]
    textbook, proposals = cache(partial(Textbook.fit, proposer)), list(proposer.first(classes))
    is_constant = cache(partial(has_constant_classes, proposer))

    def holds(start: Proposal) -> bool:
        if settings.noise:
            return settings.noise == "white"
        if is_constant(start):
            return textbook(start).holds(math.inf)
        return may_be_white(proposer, start) and textbook(start).holds(c.NEARLY_WHITE)

    best = first = _plainest(proposer, proposals, classes) if proposals else None
    if first and "sharp" in first.parts and settings.noise != "white":
        return smoothed_model(settings, sites, first), [*proposals, first]
    if first and first.has_valleys() and is_constant(first) and holds(first):
        return textbook(first).finished(settings), proposals
    if best is None or not (classes == 1 or best.has_valleys(c.DEEP_VALLEY)):
        proposals += proposer.curved(classes)
        admitted = [each for each in proposals if each.is_admissible]
        proposals += proposer.shaded(classes, max(admitted, key=lambda each: each.merit, default=None))
        best = choose(proposals, sites)
        if not _has_regions(best, sites) and (texture := proposer.texture(classes)):
            proposals.append(texture)
            best = choose(proposals, sites)
        if classes == 2 and best.merit < c.EVIDENCE:
            proposals += proposer.tails()
            best = choose(proposals, sites)
    if classes > 1 and (found := _background_model(proposer, best)):
        return found, proposals
    if not best.space.texture:
        model = textbook(best).finished(settings) if holds(best) else smoothed_model(settings, sites, best)
        return model, proposals
    # Noise of two sizes looks like two textures, but the textbook model draws their edge better.
    if first and looks_white(proposer.sample) and textbook(first).is_surely_white:
        return textbook(first).finished(settings), proposals
    assert proposer.textures is not None
    return proposer.textures.finished(best), proposals


def _has_regions(proposal: Proposal, sites: Sites) -> bool:
    """Whether the values make clusters, and those are not the light and dark of a texture."""
    return proposal.merit > c.REGIONS and proposal.narrowness(*sites.mosaic.neighbours()) < c.NARROW


def _plainest(proposer: Proposer, proposals: list[Proposal], classes: int) -> Proposal:
    """The best of the first proposals, or the one without a blur if that is clearer still."""
    best, sites = choose(proposals, proposer.sites), proposer.sites
    lost = 1 - variance(sites.blurred) / (sites.plain.variance + 1e-12)
    if lost < c.BLUR_LOSS and sites.plain.noise > 0:
        return best
    sharp = proposer.sharp(classes)
    is_clearer = sharp.separation.gain > max(best.separation.gain, 0) + c.SHARP_GAIN
    return sharp if is_clearer and sharp.has_valleys(CLASS_VALLEY) else best


def _background_model(proposer: Proposer, best: Proposal) -> Finished | None:
    """If the best proposal has no valley or a rare class, and the rest is only noise."""
    is_rare, gain = best.separation.shares.min() < c.RARE, best.separation.gain
    if max(best.separation.valleys) > c.VALLEY and not is_rare:
        return None
    if (background := Background.of(proposer)) is None:
        return None
    found = background.finished(best.classes)
    is_clustered = gain > c.EVIDENCE / 2
    if found.classes == 1:
        return None if is_clustered and "tail" not in best.parts else found
    # The search sees only the cores of faint objects. If they are common, the proposal knows them better.
    return None if not is_rare and (is_clustered or ("tail" in best.parts and gain > 0)) else found
