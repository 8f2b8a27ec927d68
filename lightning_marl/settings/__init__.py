"""From a request to a built algorithm: LightningCLI, presets and where each value comes from."""
