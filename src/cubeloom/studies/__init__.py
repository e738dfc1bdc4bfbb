"""Off-line work for one instrument: fine-tuning, mask design, trade studies."""
