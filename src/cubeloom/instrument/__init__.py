"""The hardware: description, masks, packets, calibration, simulator, on-board software."""
