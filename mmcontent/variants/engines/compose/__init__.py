"""The compose engine: cut-outs on new backgrounds, with camera effects. It needs no model."""
