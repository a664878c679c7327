"""Where pixels are: masks, spacing, neighbourhoods, samples, scans and tiles."""
