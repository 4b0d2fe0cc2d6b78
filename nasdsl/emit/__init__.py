"""From a Graph to a Keras model, or to the source of one."""
