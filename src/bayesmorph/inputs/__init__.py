"""Any array, DataArray or Raster as one checked image, with its masks."""
