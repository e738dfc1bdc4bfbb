"""Time every command and public function on a small and a ten-times-larger input, with peak memory.

    python benchmarks/commands.py [--skip COMMAND...]

Each runs in a new interpreter, as a user would run it. Rows are ranked by their time on the small
input over what the job needs: a second to look something up, three to make something of a small
scene, more for a job that nobody waits for. `serve` never ends; archive.py times its ticks.
"""

import argparse
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import SAMPLE_SCENE, coin_masks, measure, mirrored, print_row, read_cube, run_python

# Height and width; S, m and the band count differ from the default instrument's too.
INPUTS = {"small": (90, 210), "large": (1050, 180)}
INSTRUMENT = "side = 6\nexposures = 11\nbands = [\n{}]\n".format(
    "".join(f"{{wavelength_nm = {nm}, width_nm = 50}},\n" for nm in (*range(480, 830, 55), 3900))
)
OPEN = "import cubeloom; cubeloom.open_archive('a').products()[0].open().load()"
# The seconds that each job may take on the small input, in an order in which they can run.
JOBS = [
    (0.3, "--help"),
    (1, "init a --instrument instrument.toml"),
    (1, "keygen secret.key"),
    (3, "simulate a scene.npz -o packets --start 2026-03-01T10:00 --reference truth.zarr"),
    (1, "inspect packets"),
    (3, "process a packets --direct"),
    (1, "status a"),
    (1, "monitor a --direct"),
    (3, "report a -o report.html"),
    (1, "verify a"),
    (3, "simulate a --calibration-run -o sequence --start 2026-02-01T10:00"),
    (5, "calibrate a sequence --activate --direct"),
    (1, "calibration list a"),
    (1, "calibration show a"),
    (1, "reprocess a --dry-run"),
    (3, "reprocess a --direct"),
    (1, "prune a --dry-run"),
    (20, "process a"),
    (20, "monitor a"),
    (3, "reconstruct bench.nc -o cube.zarr"),
    (3, "reconstruct bench.nc -o tv.zarr --method tv"),
    (3, "reconstruct bench.nc -o plus.zarr --method ista-net-plus"),
    (3, "score cube.zarr tv.zarr"),
    (3, "export cube.zarr -o cube.nc"),
    (3, "export cube.zarr -o cube.tif"),
    (3, "simulate a scene.npz --cassi -o frames.npz"),
    (3, "reconstruct frames.npz -o cassi.zarr --method tv"),
    (3, "masks make blue-noise -o masks.npz --instrument instrument.toml"),
    (10, "study scene.npz -o study.csv --instrument instrument.toml"),
    (60, "train scenes -o model.onnx --instrument instrument.toml --steps 100"),
    (60, "demo"),
    (3, "-c \"import cubeloom; cubeloom.reconstruct('bench.nc')\""),
    (3, f'-c "{OPEN}"'),
]


def prepare(folder: Path, height: int, width: int) -> None:
    scene, rng = mirrored(read_cube(SAMPLE_SCENE)[1:8], height, width), np.random.default_rng(0)
    (folder / "scenes").mkdir()
    for name in ("scene.npz", "scenes/one.npz", "scenes/two.npz"):
        np.savez(folder / name, cube=scene, wavelength_nm=np.arange(510, 790, 40))
    measure(scene, coin_masks(5, 9, rng), rng, real=True).to_netcdf(folder / "bench.nc")
    (folder / "instrument.toml").write_text(INSTRUMENT)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--skip", nargs="+", default=[], help="commands that no other needs, such as train"
    )
    skipped = parser.parse_args().skip
    jobs = {job: need for need, job in JOBS if job.split()[0] not in skipped}
    figures: dict[str, list[float]] = {job: [] for job in jobs}
    for height, width in INPUTS.values():
        with TemporaryDirectory() as folder:
            prepare(Path(folder), height, width)
            for job in jobs:
                module = [] if job.startswith("-c") else ["-m", "cubeloom"]
                figures[job] += run_python([*module, *shlex.split(job)], folder)
    print_row("job", "needs, s", "small, s", "MB", "large, s", "MB")
    for job in sorted(jobs, key=lambda job: -figures[job][0] / jobs[job]):
        small, small_mb, large, large_mb = figures[job]
        print_row(f"`{job[:64]}`", jobs[job], small, round(small_mb), large, round(large_mb))


if __name__ == "__main__":
    main()
