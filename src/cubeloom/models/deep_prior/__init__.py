"""The deep prior with a low-rank Tucker input, of Bacca et al. 2021. It needs no training data."""
