"""The default model, and the stages that fit it."""
