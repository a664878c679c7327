"""The order in which models are tried for a number of classes. It stops where the answer is plain."""

from functools import cache, partial

from bayesmorph.fitting.count import CLASS_VALLEY
from bayesmorph.methods.auto import constants as c
from bayesmorph.methods.auto.account import Finished
from bayesmorph.methods.auto.background import Background
from bayesmorph.methods.auto.choice import Proposal, choose
from bayesmorph.methods.auto.finish import smoothed_model
from bayesmorph.methods.auto.proposals import Proposer
from bayesmorph.methods.auto.sites import Sites
from bayesmorph.methods.auto.textbook import Textbook, is_finely_cut, looks_white
from bayesmorph.methods.auto.texture import texture_model


def best_model(proposer: Proposer, classes: int) -> tuple[Finished, list[Proposal]]:
    """The model, and the proposals that were made on the way."""
    settings, sites = proposer.settings, proposer.sites
    if settings.texture:
        if (proposal := proposer.texture(classes)) is None:
            raise ValueError("the image is too small to measure texture in; leave out texture=True")
        return texture_model(proposal, sites.image.ndim), [proposal]
    may_be_white = settings.noise == "white" or (settings.noise is None and looks_white(proposer.sample))
    textbook, proposals = cache(partial(Textbook.fit, proposer)), list(proposer.first(classes))

    def holds(start: Proposal, surely: bool) -> bool:
        has_prospect = "log" in start.parts or Textbook.has_prospect(proposer, start)
        return has_prospect and textbook(start).holds(surely)

    best = first = _plainest(proposer, proposals, classes) if proposals else None
    if first and "sharp" in first.parts and settings.noise != "white":
        return smoothed_model(settings, sites, first), [*proposals, first]
    if first and may_be_white and first.has_valleys() and holds(first, True):
        return textbook(first).finished(settings), proposals
    is_fine = classes > 1 and settings.noise in (None, "white") and is_finely_cut(proposer.sample)
    if first and is_fine and textbook(first).holds(surely=True, is_fine=True):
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
    if may_be_white or (settings.noise is None and "log" in best.parts):
        # Noise of two sizes looks like two textures, but the textbook model draws their edge better.
        start = first if first and best.space.texture else best
        if settings.noise == "white" or holds(start, bool(best.space.texture)):
            return textbook(start).finished(settings), proposals
    if best.space.texture:
        return texture_model(best, sites.image.ndim), proposals
    return smoothed_model(settings, sites, best), proposals


def _has_regions(proposal: Proposal, sites: Sites) -> bool:
    """Whether the values make clusters, and those are not the light and dark of a texture."""
    return proposal.merit > c.REGIONS and proposal.narrowness(*sites.mosaic.neighbours()) < c.NARROW


def _plainest(proposer: Proposer, proposals: list[Proposal], classes: int) -> Proposal:
    """The best of the first proposals, or the one without a blur if that is clearer still."""
    best, sites = choose(proposals, proposer.sites), proposer.sites
    lost = 1 - sites.blurred.at_sites.var(axis=1).sum() / (sites.plain.at_sites.var(axis=1).sum() + 1e-12)
    if lost < c.BLUR_LOSS and sites.plain.noise > 0:
        return best
    sharp = proposer.sharp(classes)
    is_clearer = sharp.separation.gain > max(best.separation.gain, 0) + c.SHARP_GAIN
    return sharp if is_clearer and sharp.has_valleys(CLASS_VALLEY) else best


def _background_model(proposer: Proposer, best: Proposal) -> Finished | None:
    """If the best proposal has no valley or a rare class, and the rest is only noise."""
    is_rare, gain = best.separation.shares.min() < c.RARE, best.separation.gain
    if best.separation.valleys.max() > c.VALLEY and not is_rare:
        return None
    if (background := Background.of(proposer)) is None:
        return None
    found = background.finished(best.classes)
    is_clustered = gain > c.EVIDENCE / 2
    if found.classes == 1:
        return None if is_clustered and "tail" not in best.parts else found
    # The search sees only the cores of faint objects. If they are common, the proposal knows them better.
    return None if not is_rare and (is_clustered or ("tail" in best.parts and gain > 0)) else found
