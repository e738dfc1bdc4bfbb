"""Where a granule lies: nominal pointing from a geostationary orbit, as CF describes it."""

from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import xarray as xr

GEOSTATIONARY_HEIGHT_M = 35_785_831.0
EQUATORIAL_RADIUS_M = 6_378_137.0
POLAR_RADIUS_M = 6_356_752.314245
GRID_MAPPING = "projection"
NOMINAL = "Nominal pointing, from the commanded scan angles: not navigated against landmarks."

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Pointing:
    """A granule's scan angles, which travel as attributes of these names.

    Angles are from nadir, positive to the east and north, in Meteosat's convention (CF's sweep
    axis y). Columns run east from the west edge, and rows south from the north edge.
    """

    satellite_longitude_deg: float
    scan_west_edge_rad: float
    scan_north_edge_rad: float
    micro_pixel_rad: float
    satellite_height_m: float = GEOSTATIONARY_HEIGHT_M

    @classmethod
    def from_attrs(cls, attrs: Mapping[Any, Any]) -> Self | None:
        """Return the pointing that a Dataset carries; bench data has none."""
        if not all(name in attrs for name in POINTING_ATTRS):
            return None
        return cls(*(float(attrs[name]) for name in POINTING_ATTRS))

    def to_attrs(self) -> dict[str, float]:
        return {name: float(value) for name, value in asdict(self).items()}

    def transform(self) -> tuple[float, ...]:
        """The affine map from (column, row) to the projection's metres: angle times height."""
        step, west, north = self.micro_pixel_rad, self.scan_west_edge_rad, self.scan_north_edge_rad
        return tuple(self.satellite_height_m * term for term in (step, 0, west, 0, -step, north))

    def coordinates(self, height: int, width: int) -> dict[Hashable, "xr.Variable"]:
        """The pixels' centres in the projection."""
        import xarray as xr

        x_step, _, west, _, y_step, north = self.transform()
        return {
            axis: xr.Variable(
                axis,
                edge + step * (np.arange(length) + 0.5),
                {
                    "standard_name": f"projection_{axis}_coordinate",
                    "long_name": f"nominal scan angle along {axis}, times the satellite's height",
                    "units": "m",
                    "axis": axis.upper(),
                },
            )
            for axis, edge, step, length in [
                ("y", north, y_step, height),
                ("x", west, x_step, width),
            ]
        }

    def grid_mapping(self) -> "xr.Variable":
        """CF's geostationary grid mapping."""
        import xarray as xr

        attrs = {
            "grid_mapping_name": "geostationary",
            "long_name": "geostationary projection (nominal pointing)",
            "comment": NOMINAL,
            "perspective_point_height": self.satellite_height_m,
            "longitude_of_projection_origin": self.satellite_longitude_deg,
            "latitude_of_projection_origin": 0.0,
            "semi_major_axis": EQUATORIAL_RADIUS_M,
            "semi_minor_axis": POLAR_RADIUS_M,
            "sweep_angle_axis": "y",
            "false_easting": 0.0,
            "false_northing": 0.0,
        }
        return xr.Variable((), np.int32(0), attrs)

    def proj_string(self) -> str:
        """The same projection for PROJ and GDAL."""
        return (
            f"+proj=geos +sweep=y +lon_0={self.satellite_longitude_deg} "
            f"+h={self.satellite_height_m} +ellps=WGS84 +units=m"
        )

    def locate(self, x_rad: Floats, y_rad: Floats) -> tuple[Floats, Floats]:
        """Longitude and latitude (degrees) where lines of sight meet the Earth; NaN in space.

        Longitudes run on from the satellite's, past 180 degrees if need be.
        """
        distance = self.satellite_height_m + EQUATORIAL_RADIUS_M
        stretch = (EQUATORIAL_RADIUS_M / POLAR_RADIUS_M) ** 2
        down, east = np.cos(x_rad) * np.cos(y_rad), np.sin(x_rad) * np.cos(y_rad)
        north = np.sin(y_rad)
        # The range r to the ellipsoid solves a r^2 - 2 b r + c = 0.
        a, b = down**2 + east**2 + stretch * north**2, distance * down
        c = distance**2 - EQUATORIAL_RADIUS_M**2
        with np.errstate(invalid="ignore"):
            r = (b - np.sqrt(b**2 - a * c)) / a
        longitude = np.arctan2(r * east, distance - r * down)
        latitude = np.arctan(stretch * r * north / np.hypot(r * east, distance - r * down))
        return self.satellite_longitude_deg + np.degrees(longitude), np.degrees(latitude)


POINTING_ATTRS = tuple(field.name for field in fields(Pointing))
