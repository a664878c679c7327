"""Where pixels are: images, masks, neighbourhoods, samples and tiles."""
