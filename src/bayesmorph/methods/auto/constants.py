"""Every number by which the default chooses a model. docs/default.md says what suffers without each part."""

# The rule. Merits and prices are in nats for each site.
VALLEY_WEIGHT = 0.8  # of the root of a valley's depth, beside the gain over one Gaussian
CHANCE_VALLEY = 0.03  # is added under that root, whose slope at 0 would turn sampling noise into merit
PRICES = {
    "root": -0.03,  # real classes spread more as they get brighter, so it wins a tie
    "hue": 0.03,
    "broad": 0.03,
    "gain": 0.03,
    "medium": 0.05,
    "fine": 0.07,
    "whitened": 0.17,  # it can blow up any faint pattern
    "rare": 0.2,  # a tail is often no class
}
NARROW_TEXTURE = 2.0  # the price of texture classes that change as often as chance
COARSE = 0.2  # the share of the variance in the means of the cells from which that price is due in full
EVIDENCE = 0.25  # a merit below this shows no clusters, and a choice by it would be a coin's

# Depths of a valley: the log of the lower peak over its floor.
COLOUR_VALLEY = 0.1  # colour without brightness must show this much, or it is a fringe or a cast
VALLEY = 0.5  # classes are really there
DEEP_VALLEY = 2.5  # and so plain that nothing else is tried; more depth adds no merit

PAIRS = 3072  # of pixels: enough for the size of the noise, and for a correlation within 0.02

# When a part is proposed at all.
NOISY = 0.25  # a share of noise in the variance at which the sites get twice the blur
NOISY_BANDS = 0.6  # several bands need more, up to this
EVEN = 1 / 8  # of the contrast: a bright class that spreads less has one level, and needs no root
SPECKLE_LEFT = 0.25  # of the noise's skewness: if a log leaves less, the values are not tried without it
COLOUR_RESOLUTION = 2e-3  # of a band's variance: finer colours are the camera's or JPEG's
BRIGHTNESS = 0.5  # of the variance of brightness: texture classes that explain more are not texture
NARROWEST_SHADING = 8.0  # pixels; anything narrower follows the objects
SHARP_GAIN = 0.3  # classes that gain this much more before the blur need none

# When a part has no prospect, and its time is saved.
HOPELESS = 0.95  # no local shading is tried if a first guess at the finest is this far below the best merit
PROSPECT = 0.15  # a medium one needs the finest to come this near, and a broad gain a broad offset
TREND = 0.5  # of the variance within classes: a shading that varies less leads to no others
REGIONS, NARROW = 0.45, 0.6  # no texture is tried beyond this merit, if classes change less often than this
LEFT_BY_BLUR = 0.25  # of the noise: if most sites stay further from their class, it is not white
BLUR_LOSS = 0.1  # of the variance: a blur that takes less has hidden no classes
SCENERY = 2.0  # pixels four apart that differ so much more than two apart are not just noise

# Ink beats a stain if it is this clustered, and accounts for this much more of the edges.
INK_GAIN, INK_EDGES = 0.35, 0.2

# Backgrounds and the textbook model.
RARE = 0.02  # a share of the image below which a class is looked for in every pixel
STRUCTURE = 0.07  # a correlation over four pixels that noise does not have
FAINT_STRUCTURE = 0.1  # the same between blurred sites, beyond what chance gives
FINE = 0.75  # of the correlation at two pixels: with less left at four, regions are narrow
FAR, CONSTANT = 5, 0.12  # classes are constant if residuals so many blurs apart correlate less than this
WHITE = 1.4  # how much more pixels may differ two apart than one apart, if the noise may be white
SURELY_WHITE, NEARLY_WHITE = 0.04, 0.15  # correlations of neighbouring residuals
FAINT, APART = 0.95, 5.0  # deviations between means: where a middle class is lost, and where it is safe
FAINT_BLUR = 0.7  # pixels; it brings such a class back
SKEWED = 0.5  # noise with more skewness pulls a Gaussian class into its tail

# Labelling where the classes are not constant. The boards hardly move between half and twice of these.
BLUR = 6.0  # pixels of blur for each unit of noise over contrast
VOLUME_BLUR = 0.4  # at most, since tissue is thin and a voxel has more neighbours to average
FIELD, NOISY_FIELD = (0.6, 1), (0.7, 6)  # β and sweeps of the Potts field
TRUST = 0.5  # blurred neighbours repeat each other's evidence; a volume is hardly blurred
TISSUE_STEPS = 4  # of EM with separate variances; with many, the broadest class swallows the partial volume
