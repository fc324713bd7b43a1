"""Where names, presets and files become objects, and the public functions that use them."""
