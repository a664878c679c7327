from functools import partial
from typing import Any

import click

import bayesmorph
from bayesmorph.cli import options


@click.command(
    epilog="""\b
Examples:
  bayesmorph segment scene.tif classes.tif -k 4 --plot classes.png
  bayesmorph segment B2.tif classes.tif --add-band B3.tif --add-band B4.tif
  bayesmorph segment t1.nii.gz tissue.nii.gz -k 3 --mask brain.nii.gz --probabilities p.nii.gz
  bayesmorph segment scene.tif classes.tif --seeds fields.gpkg --class-field crop
  bayesmorph segment slices/ phases.tif -k 3
  bayesmorph segment cells.tif labels.tif -k 2 --each t
  bayesmorph segment rain.nc zones.nc -k 6 --channel-axis time --transform sqrt
  bayesmorph segment scans/*.png --out-dir labels -k 2 --shared-model
  bayesmorph segment scan.png ink.png -k 2 --method morphology --set neighbours=4
  bayesmorph segment road.mp4 labels.tif -k 4 --preview coloured.mp4"""
)
@click.option("-k", "--n-classes", type=int, metavar="N", help="From 1 to 255. Estimated if not given.")
@options.segment_method
@options.listed(
    "--transform", "LIST", str, "log, sqrt, an exponent, standardize-bands or standardize-pixels."
)
@options.file("--seeds", "A few pixels marked with their classes' codes, and 0 elsewhere; or shapes.")
@options.class_field
@options.priors
@options.missing
@click.option("--rng", type=click.IntRange(0), default=0, metavar="N", help="The seed of every random draw.")
@options.min_size
@options.connectivity
@options.fitting_options
@options.labelling_options
@options.file("--preview", "For a video: also write the labels in colour, as .mp4.")
@click.option(
    "--persistence",
    type=int,
    metavar="N",
    help="For a video: the previous frame's votes, 0 to 3; 2 by default.",
)
@click.option(
    "--adaptation",
    type=float,
    metavar="SHARE",
    help="For a video: a new frame's weight in the means; 0.5 by default.",
)
def segment(method: str, settings: dict[str, str], **keywords: Any) -> None:
    """Turn measurements into classes.

    IN is an image, a volume, a folder of slices or a video. OUT gets the classes 1 to K, from dark to bright
    in the first band, and 0 where nothing was classified. Its suffix picks the format: .tif, .png, .nii.gz,
    .nrrd, .mha, .mrc, .nc, .zarr, .img or .npy.
    """
    from bayesmorph.cli.running import Runner
    from bayesmorph.cli.settings import choose
    from bayesmorph.io.formats.video import is_video

    given = options.Options.taken_from(keywords)
    for_videos = _those_given(keywords, "persistence", "adaptation")
    for_images = _those_given(keywords, "min_size", "connectivity", "missing")
    are_videos = list(map(is_video, given.files if given.out_dir else given.files[:1]))
    if for_videos and not any(are_videos):
        raise click.UsageError(f"--{next(iter(for_videos))} is for a video.")
    if for_images and any(are_videos):
        raise click.UsageError("--min-size, --connectivity and --missing are not for a video.")

    def on_video(task: Any, given: Any, terminal: Any) -> Any:
        from bayesmorph.cli.frames import segment_video

        chosen = choose("segment", "morphology" if method == "auto" else method, settings)
        return segment_video(task, given, terminal, method=chosen, **keywords, **for_videos)

    # Under "auto", a video's settings are those of morphology.
    for_images["method"] = method if all(are_videos) else choose("segment", method, settings)
    verb = partial(bayesmorph.segment, **keywords, **for_images)
    Runner(verb, given, on_video, fit=partial(bayesmorph.fit, **keywords, **for_images)).run()


def _those_given(keywords: dict[str, Any], *names: str) -> dict[str, Any]:
    """Take some options out of the `keywords`, and return those of them that have a value."""
    taken = {name: keywords.pop(name) for name in names}
    return {name: value for name, value in taken.items() if value is not None}
