"""The napari plug-in: a thin layer over the public API. Only napari imports it, through `napari.yaml`."""
