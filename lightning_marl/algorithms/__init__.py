"""One LightningModule per method, a file per paper, and the parts that they share."""
