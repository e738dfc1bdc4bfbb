"""From the counts of a calibration sequence to a calibration set, with its evidence."""
