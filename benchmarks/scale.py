"""Memory, time per pixel, file overhead, workers and video, all through the command line.

    python benchmarks/scale.py                  # everything, at full size: needs about 8 GB of disk
    python benchmarks/scale.py --small          # a quick trial
    python benchmarks/scale.py video --video road.avi

Times are of the whole process, start-up included, after a run that has filled Numba's cache.
"""

import argparse
import itertools
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import distributed
import numpy as np
import rasterio
import tifffile

from bayesmorph import scenes, video
from bayesmorph.io.formats import video as video_files

TILE = 2048
# Starting a Dask cluster changes this process's settings for malloc, which would slow every later command.
ENVIRONMENT = dict(os.environ)
# A child's peak memory starts from its parent's, so a small parent does the measuring.
MEASURE = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024))"""
REWRITE = """import sys, rasterio
source = rasterio.open(sys.argv[1])
with rasterio.open(sys.argv[2], "w", **source.profile, zlevel=1, bigtiff="IF_SAFER") as copy:
    for _, window in source.block_windows():
        copy.write(source.read(window=window), window=window)"""
DECODE = """import sys, av
for frame in av.open(sys.argv[1]).decode(video=0):
    frame.to_ndarray(format="rgb24") if sys.argv[2] == "rgb" else None"""


def python(*arguments):
    """The seconds and the peak bytes of one process."""
    command = [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT)
    seconds, peak = finished.stdout.split()[-2:]
    return float(seconds), int(peak)


def bayesmorph(*arguments):
    return python("-m", "bayesmorph", *arguments, "--overwrite", "--quiet")


def raster(folder, verb, side):
    """A compressed GeoTIFF: six classes with 15 % flips to clean, or four with noise to segment."""
    path = folder / f"{verb}-{side}.tif"
    if path.exists():
        return path
    truth = scenes.with_lines(scenes.blobs((TILE, TILE), 6 if verb == "clean" else 4))
    tile = scenes.flip(truth, 0.15) if verb == "clean" else scenes.add_noise(truth, 0.5) * 32 + 80
    tile = tile.clip(0, 255).astype(np.uint8)
    grid = {
        "crs": "EPSG:32633",
        "transform": rasterio.Affine(30, 0, 0, 0, -30, 5e6),
        "height": side,
        "width": side,
    }
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate", "zlevel": 1}
    with rasterio.open(path, "w", count=1, dtype="uint8", bigtiff="IF_SAFER", **grid, **layout) as file:
        for top, left in itertools.product(range(0, side, TILE), repeat=2):
            part = tile[: side - top, : side - left]
            file.write(part, 1, window=((top, top + part.shape[0]), (left, left + part.shape[1])))
    return path


def volume(folder, side):
    path = folder / f"volume-{side}.tif"
    tile = (scenes.add_noise(scenes.blobs((200,) * 3, 3), 0.5) * 6000 + 25_000).astype(np.uint16)
    planes = (np.pad(tile[z % 200], (0, side), "wrap")[:side, :side] for z in range(side))
    tifffile.imwrite(path, planes, shape=(side,) * 3, dtype=np.uint16, imagej=True, metadata={"axes": "ZYX"})
    return path


def label(verb, source, target, options, *more):
    classes = ["-k", 3 if "volume" in source.name else 4] if verb == "segment" else []
    return bayesmorph(verb, source, target, *classes, "--method", options.method, *more)


def memory(folder, options):
    print("Peak memory")
    runs = [(verb, raster(folder, verb, options.side)) for verb in ("clean", "segment")]
    label("segment", volume(folder, 100), folder / "out.tif", options)
    for verb, source in [*runs, ("segment", volume(folder, options.volume_side))]:
        seconds, peak = label(verb, source, folder / "out.tif", options)
        print(f"  {verb:8}{source.name:20}{peak / 1e9:6.2f} GB {seconds:7.1f} s")


def linearity(folder, options):
    def best(verb, side):
        source, turns = raster(folder, verb, side), 2 if side > 20_000 else 3
        return min(label(verb, source, folder / "out.tif", options)[0] for _ in range(turns))

    print("Time per pixel, the best of a few runs")
    for verb in "clean", "segment":
        start_up = best(verb, 512)
        for pixels in options.megapixels:
            side = round(1000 * pixels**0.5)
            seconds = best(verb, side)
            whole, net = (1e9 * each / side**2 for each in (seconds, seconds - start_up))
            print(
                f"  {verb:8}{pixels:6g} Mpixel {whole:7.1f} ns, or {net:.1f} less {start_up:.1f} s to start"
            )


def overhead(folder, options):
    print("clean against reading and rewriting with rasterio, at the same compression")
    source = raster(folder, "clean", options.side)
    plain = python("-c", REWRITE, source, folder / "copy.tif")[0]
    for name, more in ("one thread", ["--threads", 1]), ("all cores", []):
        seconds = label("clean", source, folder / "out.tif", options, *more)[0]
        print(f"  {name:12}{seconds:6.1f} s against {plain:.1f} s: {seconds / plain:.2f}×")


def pin(core):
    """Keep this process on one core, which its compression and network threads would otherwise leave."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), {cores[core % len(cores)]})


def workers(folder, options):
    print("Workers of one core each")
    layout = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    for verb in "clean", "segment":
        times = []
        for count in 1, 2:
            with distributed.LocalCluster(n_workers=count, silence_logs=logging.ERROR, **layout) as cluster:
                with distributed.Client(cluster) as client:
                    for core, worker in enumerate(client.nthreads()):
                        client.run(pin, core, workers=[worker])
                # The first run makes the workers import and load their kernels.
                for side in min(options.side, 8200), options.side:
                    address = ["--scheduler", cluster.scheduler_address]
                    seconds = label(verb, raster(folder, verb, side), folder / "out.zarr", options, *address)[
                        0
                    ]
            times.append(seconds)
        print(f"  {verb:8}one {times[0]:.1f} s, two {times[1]:.1f} s: {times[0] / times[1]:.2f}×")


def clip(folder, frames):
    """1080p H.264 at 8 Mbit/s: a still, noisy scene with an object that crosses it."""
    path, rng = folder / f"clip-{frames}.mp4", np.random.default_rng(0)
    tints = np.array([[60, 70, 60], [100, 105, 90], [140, 135, 150], [190, 180, 170]], np.int16)
    still = tints[scenes.blobs((1080, 1920), 4, 30)]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "h264", 30, {"preset": "fast"}, width=1920, height=1080, bit_rate=8_000_000
        )
        for at in range(frames):
            picture = still + (12 * rng.standard_normal((1080, 1920, 1), np.float32)).astype(np.int16)
            picture[400:600, 4 * at % 1600 :][:, :300] = tints[3]
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(picture.clip(0, 255).astype("u1"), "rgb24"))
            )
        container.mux(stream.encode())
    return path


def flicker(path, **settings):
    """The share of pixels whose label differs from one that the frames before and after agree on."""
    with video_files.read(path) as opened:
        labels = video.segment(opened.frames, 4, channel_axis=0, **settings)
        triples = ((a, b, c) for (a, b), (_, c) in itertools.pairwise(itertools.pairwise(labels)))
        return np.mean([((a == c) & (a != b)).mean() for a, b, c in triples])


def moving_pictures(folder, options):
    print("1080p video by morphology against decoding it, on one thread")
    source, settings = clip(folder, options.frames), ["-k", 4, "--threads", 1]
    bayesmorph("segment", clip(folder, min(60, options.frames - 1)), folder / "out.tif", *settings)
    seconds, peak = bayesmorph("segment", source, folder / "out.tif", *settings)
    print(f"  labelling {options.frames} frames, file to file: {seconds:.1f} s, {peak / 1e9:.2f} GB")
    for form, name in ("rgb", "to RGB arrays"), ("raw", "alone"):
        decoding = python("-c", DECODE, source, form)[0]
        print(f"  decoding {name}: {decoding:.1f} s: {seconds / decoding:.2f}×")
    for path in filter(None, (source, options.video)):
        alone, together = flicker(path, persistence=0), flicker(path)
        print(f"  flicker in {path.name}: {alone:.3%} without the previous frame, {together:.3%} with it")


PARTS = {
    "memory": memory,
    "linearity": linearity,
    "overhead": overhead,
    "workers": workers,
    "video": moving_pictures,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; all by default")
    parser.add_argument("--small", action="store_true", help="small defaults, to see that it works")
    parser.add_argument("--method", default="auto", help="auto or morphology")
    parser.add_argument("--side", type=int, default=30_000, help="of the rasters")
    parser.add_argument("--volume-side", type=int, default=1000)
    parser.add_argument("--megapixels", type=float, nargs="+", default=[100, 300, 1000])
    parser.add_argument("--frames", type=int, default=900)
    parser.add_argument("--video", type=Path, help="a real video, for a second measure of flicker")
    parser.add_argument("--folder", help="where the temporary files go")
    if parser.parse_args().small:
        parser.set_defaults(side=4200, volume_side=150, megapixels=[4, 16], frames=30)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        for verb in "clean", "segment":
            label(verb, raster(folder, verb, TILE), folder / "out.tif", options)
        for part in options.parts or PARTS:
            PARTS[part](folder, options)


if __name__ == "__main__":
    main()
